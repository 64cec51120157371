"""The work before the model: `prepare` and the loader beside transformers, and each command.

python -m benchmarks.text FOLDER_OF_JSON_LINES [--only NAME...] [--out FILE]
"""

import argparse
import io
import itertools
import shutil
import subprocess
import sys
import tempfile
import time
import timeit
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from benchmarks.harness import Report, Result, apart, spread
from ernie_jax.corpus.build.inputs import find_inputs
from ernie_jax.corpus.build.readers import Options
from ernie_jax.corpus.store import Corpus
from ernie_jax.settings.pretraining import make_curriculum
from ernie_jax.train.config import Run
from ernie_jax.train.curriculum import Curriculum

BERT = "google-bert/bert-base-uncased"
_REPEATS = 3


def rows_of(folder: Path) -> Iterator[dict[str, str]]:
    for item in find_inputs([str(folder)], Options(), Counter())[0]:
        yield from ({"title": d.title, "text": d.text} for d in item.read(Counter()))


def tokenize(folder: Path) -> float:
    """Seconds in transformers' tokenizer alone, with the text already in memory."""
    from transformers import AutoTokenizer

    tokenizer, texts = AutoTokenizer.from_pretrained(BERT), [r["text"] for r in rows_of(folder)]
    options = {"return_attention_mask": False, "return_token_type_ids": False, "verbose": False}
    start = time.perf_counter()
    for first in range(0, len(texts), 100):
        tokenizer(texts[first : first + 100], **options)
    return time.perf_counter() - start


def command(*arguments: object) -> Result:
    """A whole command's seconds, and the peak memory of its largest process."""
    import resource

    start = time.perf_counter()
    line = [sys.executable, "-m", "ernie_jax", *map(str, arguments)]
    subprocess.run(line, check=True, capture_output=True)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e3
    return {"seconds": time.perf_counter() - start, "peak_mb": peak}


def collate(folder: Path) -> Result:
    """transformers' whole-word masking on rows already tokenized, in its fastest form."""
    from transformers import AutoTokenizer, DataCollatorForLanguageModeling

    tokenizer = AutoTokenizer.from_pretrained(BERT)
    texts = [row["text"] for row in itertools.islice(rows_of(folder), 400)]
    extras = {"return_offsets_mapping": True, "return_special_tokens_mask": True}
    encoded = [tokenizer(text, truncation=True, padding="max_length", **extras) for text in texts]
    lists = [dict(row) for row in encoded]
    arrays = [{name: np.array(values) for name, values in row.items()} for row in lists]
    results = []
    for rows, tensors in itertools.product((lists, arrays), ("np", "pt")):
        collator = DataCollatorForLanguageModeling(
            tokenizer, whole_word_mask=True, return_tensors=tensors
        )
        rates = []
        for first in range(0, len(rows) - 128, 32):
            start = time.perf_counter()
            collator(rows[first : first + 128])
            rates.append(128 * 512 / (time.perf_counter() - start) / 1e6)
        results.append(spread(rates))
    return max(results, key=lambda result: result["median"])


def _curriculum(corpus: Path, **settings: Any) -> Curriculum:
    return make_curriculum(Corpus(corpus), Run(use_seqio=False, **settings))


def load(corpus: Path) -> Result:
    """Millions of real tokens a second for each task, planning included, and the rows' fill."""
    import resource

    _curriculum(corpus, steps=7).batch(4)  # Loads the compiled loops.
    plan, spent = _curriculum(corpus, steps=3000), np.zeros((2, 7))
    for step in range(1, plan.steps + 1):
        start = time.perf_counter()
        batch = plan.batch(step)
        spent[:, batch.task[0]] += time.perf_counter() - start, (batch.segments > 0).sum()
    names = [task.split("+")[0] for task in plan.tasks]
    return {
        **{
            name: tokens / seconds / 1e6
            for name, seconds, tokens in zip(names, *spent, strict=False)
        },
        "fill": spent[1].sum() / (plan.steps * batch.tokens.size),
        "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3,
    }


def seek(corpus: Path, step: int) -> Result:
    times = []
    for seed in range(6):
        start = time.perf_counter()
        _curriculum(corpus, steps=10_000_000, seed=seed).batch(step)
        times.append(time.perf_counter() - start)
    return spread(times[1:])


def _repeat(measure: Callable[[int], float]) -> Result:
    return spread([measure(number) for number in range(_REPEATS)])


def _prepare(source: Path, out: Path, cores: int) -> Result:
    arguments = "prepare", source, "--out", out, "--tokenizer", BERT, "--workers", cores
    result: Result = apart(command, *arguments, cores=cores)
    return result


def speed(folder: Path, scratch: Path, report: Report) -> None:
    report("text", {"mb": sum(len(row["text"].encode()) for row in rows_of(folder)) / 1e6})
    report("tokenize seconds", _repeat(lambda _: apart(tokenize, folder, cores=1)))
    for cores in (1, 2):
        outs = [scratch / f"{cores}-{number}" for number in range(_REPEATS)]
        seconds = [_prepare(folder, out, cores)["seconds"] for out in outs]
        report(f"prepare seconds, {cores} core(s)", spread(seconds))
    report("collator Mtokens/s", apart(collate, folder, cores=1))
    report("loader Mtokens/s", apart(load, outs[0], cores=1))
    for step in (10, 1_000_000):
        report(f"first batch seconds, step {step}", apart(seek, outs[0], step, cores=1))


def scale(folder: Path, scratch: Path, report: Report) -> None:
    """The text over and over, in files of 100 MB. Each copy of a document ends differently."""
    rows = enumerate(itertools.cycle(rows_of(folder)))
    for megabytes in (200, 2000):
        source, out = scratch / f"text-{megabytes}", scratch / str(megabytes)
        source.mkdir()
        for part in range(megabytes // 100):
            with (source / f"{part}.jsonl").open("wb") as file:
                while file.tell() < 100e6:
                    number, row = next(rows)
                    file.write(
                        orjson.dumps(row | {"text": f"{row['text']} Copy {number}."}) + b"\n"
                    )
        for cores in (1, 2):
            shutil.rmtree(out, ignore_errors=True)
            report(f"prepare {megabytes} MB, {cores} core(s)", _prepare(source, out, cores))
        report(f"loader {megabytes} MB", apart(load, out, cores=1))


def commands(folder: Path, scratch: Path, report: Report) -> None:
    """Each command from the shell, and from Python."""
    report("--help seconds", _repeat(lambda _: command("--help")["seconds"]))
    for name, limit, size in (("small", 50, "tiny"), ("large", 10**9, "base")):
        for interface in (_from_shell, _from_python):
            place = scratch / f"{name}{interface.__name__}"
            report(place.name, apart(interface, folder, place, limit, f"models/{size}.gin"))


_PAPER = "runs/paper.gin"
_SHORT_RUN = ["TRAIN_STEPS=2", "BATCH_SIZE=2", "Run.eval_batches=0"]


def _from_shell(folder: Path, place: Path, limit: int, model: str) -> Result:
    corpus, run, flags = place / "corpus", place / "run", [f"--gin.{b}" for b in _SHORT_RUN]
    lines: list[list[object]] = [
        ["prepare", folder, "--out", corpus, "--limit", limit],
        ["show", corpus, "--task", "sentence_distance"],
        ["pretrain", corpus, "--out", run, "--gin_file", model, "--gin_file", _PAPER, *flags],
        ["export", run, "--out", place / "model"],
    ]
    return {str(line[0]): command(*line)["seconds"] for line in lines}


def _from_python(folder: Path, place: Path, limit: int, model: str) -> Result:
    """With the modules already imported, as in a notebook."""
    import ernie_jax.tasks.registry  # noqa: F401
    from ernie_jax import export, prepare, pretrain, show

    corpus, run = place / "corpus", place / "run"
    calls: list[partial[Any]] = [
        partial(prepare, folder, corpus, limit=limit),
        partial(show, corpus, "sentence_distance"),
        partial(pretrain, corpus, run, gin_files=[model, _PAPER], gin_bindings=_SHORT_RUN),
        partial(export, run, place / "model"),
    ]
    seconds = {}
    for call in calls:
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            seconds[call.func.__name__] = timeit.timeit(call, number=1)
    return seconds


def main() -> None:
    parts = {part.__name__: part for part in (speed, scale, commands)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="*", choices=parts, default=parts)
    parser.add_argument("--out", type=Path)
    options = parser.parse_args()
    report = Report(options.out)
    for name in options.only:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](options.folder, Path(scratch), report)


if __name__ == "__main__":
    main()
