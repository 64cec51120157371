"""Training speed: the real `pretrain` loop beside PyTorch, on the same corpus and device.

python -m benchmarks.training CORPUS {gpu,cpu} [--only NAME...] [--out FILE] [--rehearse]
"""

import argparse
import json
import os
import re
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import ernie_jax
from benchmarks.harness import Report, Result, apart, throughput
from ernie_jax.settings.arguments import PretrainArguments
from ernie_jax.settings.pretraining import ResolvedRun
from ernie_jax.train.hardware import Hardware

_WARM_UP = 4
Config = tuple[list[str], dict[str, Any]]


def ours(corpus: str, config: Config) -> Result:
    """Timed by the clock between the log's lines, up to the first checkpoint."""
    start = time.time()
    with tempfile.TemporaryDirectory() as out:
        ernie_jax.pretrain(corpus, out, gin_files=config[0], gin_bindings=config[1], quiet=True)
        lines = [json.loads(row) for row in (Path(out) / "metrics.jsonl").read_text().splitlines()]
    import jax

    seconds = np.diff([start] + [line["time"] for line in lines]).tolist()
    # The line before a pause comes without the next step having been dispatched.
    every = config[1].get("CHECKPOINT_EVERY", len(lines))
    steady = slice(_WARM_UP, every - 1)
    result = throughput([line["tokens"] for line in lines[steady]], seconds[steady])
    result["input_wait"] = statistics.mean(line["input_wait"] for line in lines[steady])
    result["first_step_after_s"] = seconds[0]
    if saves := (len(lines) - 1) // every:
        after = seconds[every:]
        lost = sum(after) - len(after) * statistics.mean(seconds[steady])
        result["lost_to_a_checkpoint_s"] = lost / saves
    device = jax.devices()[0]
    if device.platform != "cpu":
        result["mfu"] = statistics.mean(line["mfu"] or 0.0 for line in lines[steady])
        result["peak_gb"] = device.memory_stats()["peak_bytes_in_use"] / 1e9
    return result | {"device": device.device_kind}


def peer(name: str, corpus: str, config: Config, *arguments: Any) -> Result:
    """The peer has the shape and the settings that `pretrain` would choose."""
    from benchmarks import peers

    request = PretrainArguments.parse(corpus, None, (), *config)
    run = ResolvedRun.new(request, Hardware("cpu", "cpu", 1)).curriculum.run
    result: Result = getattr(peers, name)(corpus, run, *arguments)
    return result


def _config(size: str, schedule: str, rows: int, length: int, steps: int, **more: Any) -> Config:
    """Both sides have AdamW and the block's published masking rate and dropout."""
    files = [f"models/{size}.gin", f"schedules/{schedule}.gin", "runs/without_tensorflow.gin"]
    bindings: dict[str, Any] = {"BATCH_SIZE": rows, "SEQ_LEN": length, "TRAIN_STEPS": steps}
    bindings["Run.eval_batches"] = 0
    if size.startswith("modern"):
        bindings |= {"KnowledgeMasking.rate": 0.3, "EncoderConfig.dropout": 0.0}
    return [*files, "runs/paper.gin"], bindings | more


def _on_gpu(corpus: str, rehearse: bool) -> Iterator[tuple[str, Callable[[], Result]]]:
    """The most important rows come first. A rehearsal has tiny models and batches, for a CPU."""

    def config(size: str, schedule: str, rows: int, length: int, steps: int, **more: Any) -> Config:
        if rehearse:
            size, rows, length = re.sub("base|large", "tiny", size), 2, length // 8
            more.pop("Layout.attention", None)
        return _config(size, schedule, rows, length, steps, **more)

    base = config("base", "masking", 128, 512, 120, CHECKPOINT_EVERY=40)
    yield "base ours", partial(ours, corpus, base)
    yield "base transformers", partial(peer, "as_it_comes", corpus, base, 15, 0.0)
    yield "base tuned-cudnn", partial(peer, "tuned", corpus, base, 30, "cudnn")
    hopper = config("base", "masking", 128, 512, 30, **{"Layout.attention": "hopper"})
    yield "hopper ours", partial(ours, corpus, hopper)
    for rows, length in ((64, 1024), (8, 8192)):
        modern = config("modern_base", "masking", rows, length, 30)
        yield f"modern-{length} ours", partial(ours, corpus, modern)
        yield f"modern-{length} transformers", partial(peer, "modernbert", corpus, modern, 9)
    files, bindings = config("modern_base", "default", 128, 512, 50)
    yield "defaults ours", partial(ours, corpus, (files[:-1], bindings))
    schedule = config("base", "default", 128, 512, 50)
    yield "schedule ours", partial(ours, corpus, schedule)
    yield "schedule transformers", partial(peer, "grouped_by_length", corpus, schedule)
    yield "large ours", partial(ours, corpus, config("large", "masking", 64, 512, 25))
    yield "restart ours", partial(ours, corpus, config("base", "masking", 128, 512, 10))
    yield "base tuned-flash", partial(peer, "tuned", corpus, base, 30, "compiled")
    yield "base attention-dropout", partial(peer, "as_it_comes", corpus, base, 15, 0.1)


def _on_cpu(corpus: str) -> Iterator[tuple[str, Callable[[], Result]]]:
    for size, rows, length, steps in (
        ("tiny", 16, 128, 90),
        ("small", 16, 128, 30),
        ("small", 4, 512, 30),
    ):
        config, name = _config(size, "masking", rows, length, steps), f"{size}-{length}"
        yield f"{name} ours", partial(ours, corpus, config)
        yield f"{name} transformers", partial(peer, "as_it_comes", corpus, config, steps, 0.0)
        for variant, parts in (("eager", 1), ("eager", 2), ("eager", 4), ("compiled", 2)):
            tuned = partial(peer, "tuned", corpus, config, steps, variant, parts)
            yield f"{name} tuned-{variant}, {parts} microbatch(es)", tuned


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("device", choices=["gpu", "cpu"])
    parser.add_argument("--only", nargs="*", default=[""], help="Parts of contestants' names.")
    parser.add_argument("--out", type=Path)
    parser.add_argument("--rehearse", action="store_true", help="Tiny GPU rows, for a CPU.")
    options = parser.parse_args()
    corpus = options.corpus
    rows = _on_gpu(corpus, options.rehearse) if options.device == "gpu" else _on_cpu(corpus)
    report = Report(options.out)
    with tempfile.TemporaryDirectory() as cache:
        # So that the first run compiles, and the restart finds its step.
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", cache)
        for name, contestant in rows:
            if any(part in name for part in options.only):
                report(name, apart(contestant))


if __name__ == "__main__":
    main()
