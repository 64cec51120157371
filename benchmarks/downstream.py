"""`finetune`, `predict` and `embed` beside transformers: the same checkpoint, settings and data.

python -m benchmarks.downstream MODEL DATA [--sets NAME...] [--only finetune predict embed]

Each time is a whole job in a fresh process, with its imports and an empty compilation cache.
"""

import argparse
import itertools
import json
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ernie_jax
from benchmarks.downstream_job import Job
from benchmarks.harness import Report, Result, apart
from benchmarks.sets import SETS


def finetune(job: Job) -> Result:
    task = SETS[job.set]
    scores = ernie_jax.finetune(
        job.model,
        *task.files(job.data),
        job.out,
        epochs=job.epochs,
        label_field=task.label_field,
        gin_bindings={"LEARNING_RATE": job.rate, "SEQ_LEN": job.length, "SEED": job.seed},
        quiet=True,
    )
    return {task.metric: scores[task.metric]}


def predict(tuned: Path, texts: Path, length: int) -> Result:
    return {"rows": len(ernie_jax.predict(tuned, texts, quiet=True))}


def embed(model: str, texts: Path, length: int) -> Result:
    return {
        "rows": len(ernie_jax.embed(model, texts, gin_bindings={"SEQ_LEN": length}, quiet=True))
    }


def peer(name: str, *arguments: Any) -> Result:
    from benchmarks import downstream_peers

    result: Result = getattr(downstream_peers, name)(*arguments)
    return result


def timed(function: Callable[..., Result], *arguments: Any) -> Result:
    with tempfile.TemporaryDirectory() as cache:
        os.environ["JAX_COMPILATION_CACHE_DIR"] = cache
        start = time.perf_counter()
        return dict(apart(function, *arguments)) | {"seconds": time.perf_counter() - start}


def _write_texts(job: Job, rows: int, path: Path) -> None:
    """The set's training texts, repeated as often as it takes."""
    from ernie_jax.adapt.table import Table

    table = Table(SETS[job.set].files(job.data)[0], "utf-8", None)
    texts = itertools.cycle(row.texts[0] for row in table.rows(table.find(None, (), None)))
    lines = (json.dumps({"text": text}) + "\n" for text in itertools.islice(texts, rows))
    path.write_text("".join(lines))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="An exported folder or a Hugging Face name.")
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="*", default=["agnews"], choices=SETS)
    parser.add_argument("--only", nargs="*", default=["finetune", "predict", "embed"])
    parser.add_argument("--rate", type=float, default=4e-5)
    for name, default in {"epochs": 3, "length": 256, "seeds": 1, "rows": 20_000}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--out", type=Path)
    options = parser.parse_args()
    report, shared = Report(options.out), (options.epochs, options.rate, options.length)
    with tempfile.TemporaryDirectory() as scratch:
        jobs = [
            Job(options.model, options.data, name, *shared, seed, Path(scratch, f"{name}-{seed}"))
            for name in options.sets
            for seed in range(options.seeds)
        ]
        for job in jobs if "finetune" in options.only else ():
            report(f"finetune {job.set} ours", timed(finetune, job))
            report(f"finetune {job.set} transformers", timed(peer, "finetune", job))
        # These two take the first set, which must have one text a row.
        job, texts, exported = jobs[0], Path(scratch, "texts.jsonl"), Path(scratch, "exported")
        if {"predict", "embed"} & set(options.only):
            _write_texts(job, options.rows, texts)
        if "predict" in options.only:
            if not job.out.exists():
                apart(finetune, job._replace(epochs=1))
            apart(ernie_jax.export, job.out, exported)
            report("predict ours", timed(predict, job.out, texts, job.length))
            report("predict transformers", timed(peer, "predict", exported, texts, job.length))
        if "embed" in options.only:
            report("embed ours", timed(embed, job.model, texts, job.length))
            report(
                "embed sentence-transformers", timed(peer, "embed", job.model, texts, job.length)
            )


if __name__ == "__main__":
    main()
