"""Each adaptation method's step, and generation, beside plain PyTorch on a model of the same size.

python -m benchmarks.methods MODEL CORPUS DATA [--only rtd dpt prompt maml greedy beam]

MODEL has a masked-LM and a replaced-token head, and CORPUS its tokenizer. Compiling is not timed.
"""

import argparse
import json
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import ernie_jax
from benchmarks.few_shot import SETS
from benchmarks.harness import Report, Result, apart, throughput
from benchmarks.method_job import BEAMS, PROMPT, TASKS, WARMING, WRITTEN, Job, timed
from ernie_jax.settings.downstream import configure
from ernie_jax.workflows.opening import open_model


def train(name: str, job: Job) -> Result:
    settings: dict[str, Any] = {"TRAIN_STEPS": job.steps, "BATCH_SIZE": job.batch}
    settings |= {"SEQ_LEN": job.length, "Prompt.length": PROMPT}
    with tempfile.TemporaryDirectory() as out:
        how: dict[str, Any] = {"names": SETS["sst5"].names, "gin_bindings": settings, "quiet": True}
        pool = next((job.data / "sst5").glob("train.*"))
        if name == "rtd":
            settings |= {"Run.use_seqio": False, "Run.eval_batches": 0}
            how = {"gin_files": ["schedules/electra.gin"], "gin_bindings": settings, "quiet": True}
            ernie_jax.pretrain(job.corpus, out, init=job.model, **how)
        elif name == "maml":
            ernie_jax.meta_prompt(job.model, pool, out, clustering="random", tasks=TASKS, **how)
        else:
            with tempfile.NamedTemporaryFile("w", suffix=".tsv") as dev:
                print("sentence\tlabel\nfine\t3", file=dev, flush=True)
                ernie_jax.finetune(job.model, pool, dev.name, out, method=name, **how)
        lines = list(map(json.loads, Path(out, "metrics.jsonl").read_text().splitlines()))[WARMING:]
    return throughput([line["tokens"] for line in lines], [line["seconds"] for line in lines])


def generate(name: str, job: Job) -> Result:
    """Nothing may end early, so that both sides write as much."""
    from ernie_jax.adapt.config import Decoding
    from ernie_jax.adapt.generation.batch_decoder import BatchDecoder
    from ernie_jax.adapt.generation.cache import read_source
    from ernie_jax.adapt.generation.decoding import SpecialIds, decode
    from ernie_jax.adapt.kinds import Generation

    start = open_model(job.model).with_only_head("vocabulary", "output")
    how = Decoding(BEAMS if "beam" in name else 1)
    special_ids = SpecialIds(**start.vocabulary.special)
    bias = start.parameters["heads.output.bias"].copy()
    bias[special_ids.sep] = -1e4
    downstream = configure(
        start.with_weights({"heads.output.bias": bias}), (), Generation.defaults()
    )
    engine, weights = downstream.load([Generation().head])

    def write(model: Any, batch: Any, backend: Any) -> Any:
        cache, _ = read_source(model, batch[0], backend)
        return decode(model, cache, backend, special_ids, how, WRITTEN - 1, batch[1])

    decoder, texts = BatchDecoder(write, how.width, engine), job.distinct_sources()

    def run() -> None:
        windows = downstream.tokenizer.truncate([[text] for text in texts])
        decoder(weights, [window.tokens for window in windows], np.zeros(len(texts), np.uint32))

    return timed(run, texts) | {"batch": decoder.max_rows}


def peer(name: str, job: Job, batch: int | None) -> Result:
    from benchmarks import method_peers

    return method_peers.generate(name, job, batch) if batch else method_peers.train(name, job)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "corpus"):
        parser.add_argument(name)
    parser.add_argument("data", type=Path)
    names = ["rtd", "dpt", "prompt", "maml", "greedy", "beam"]
    parser.add_argument("--only", nargs="*", default=names, choices=names)
    for name, default in {"steps": 50, "batch": 32, "length": 128, "sources": 1024}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = vars(parser.parse_args())
    only, report = options.pop("only"), Report(None)
    job = Job(**options)
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    for name in only:
        ours = report(f"{name} ours", apart(train if name in names[:4] else generate, name, job))
        report(f"{name} PyTorch", apart(peer, name, job, ours.get("batch")))


if __name__ == "__main__":
    main()
