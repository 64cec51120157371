"""`check`: whether this hardware trains correctly, and how fast."""

import json
import statistics
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ernie_jax.corpus.store import Corpus
from ernie_jax.errors import DivergedError
from ernie_jax.io import files
from ernie_jax.model.config import BLOCKS
from ernie_jax.report.terminal import Terminal
from ernie_jax.train.hardware import Hardware
from ernie_jax.train.kernel_check import compare_kernels
from ernie_jax.train.storage.run_folder import RunFolder
from ernie_jax.workflows.prepare import prepare
from ernie_jax.workflows.pretrain import pretrain

_STEPS, _SAVED_AT, _WARM_UP = 40, 32, 4
_ROWS_A_DEVICE = 16
_RESUMED_TOLERANCE = 0.01  # An accelerator adds up in no fixed order.


def check(*, as_json: bool = False, quiet: bool = False) -> dict[str, Any]:
    """Compares each kernel with float32, then trains, saves and resumes both blocks.

    It needs no corpus, network or TensorFlow.

    Args:
        as_json: Prints one JSON object.
        quiet: Prints nothing.

    Returns:
        The printed figures, and whether all the checks `passed`.
    """
    hardware, terminal = Hardware.find(), Terminal(quiet or as_json)
    terminal.say(f"Checking {hardware.devices} x {hardware.kind}, with JAX {jax.__version__}")
    kernels, training = [], []
    for result in compare_kernels(hardware):
        kernels.append(result)
        text = "{kernel} kernel, {block} block, rows of {length}: error {error:.1e} in {dtype}"
        terminal.say(_verdict(result) + text.format(**result))
    with tempfile.TemporaryDirectory() as name:
        files.write_text(text_file := Path(name, "text.jsonl"), "\n".join(_documents()))
        corpus = prepare(text_file, Path(name, "corpus"), workers=1, quiet=True)
        for block in BLOCKS:
            terminal.progress(f"Compiling and training the {block} block", 0, 1)
            training.append(result := _train(corpus, Path(name, block), block, hardware))
            terminal.say(_verdict(result) + _describe(result))
    passed = all(result["passed"] for result in kernels + training)
    report = {"device": hardware.kind, "devices": hardware.devices, "jax": jax.__version__}
    report |= {"kernels": kernels, "training": training, "passed": passed}
    terminal.say("All is well." if passed else "Do not train here until that is fixed.")
    if as_json:
        print(json.dumps(report))
    return report


def _documents() -> Iterator[str]:
    """Yields made-up text whose words follow a rule, so that a few steps learn something."""
    rng = np.random.default_rng(0)
    words = ["".join(letters) for letters in rng.choice(list("aeioubdklmnrst"), (500, 5))]
    for _ in range(300):
        starts = rng.integers(len(words) - 10, size=rng.integers(10, 80))
        sentences = (" ".join(words[start : start + 10]).capitalize() + "." for start in starts)
        yield json.dumps({"text": " ".join(sentences)})


def _train(corpus: Corpus, out: Path, block: str, hardware: Hardware) -> dict[str, Any]:
    """Trains a block, then repeats its last steps from the checkpoint before them."""
    model = "modern_" * (block == "modern") + ("tiny" if hardware.platform == "cpu" else "base")
    gin_files = [f"models/{model}.gin", "schedules/masking.gin", "runs/without_tensorflow.gin"]
    bindings = {"TRAIN_STEPS": _STEPS, "CHECKPOINT_EVERY": _SAVED_AT, "Run.eval_batches": 0}
    bindings["BATCH_SIZE"] = _ROWS_A_DEVICE * hardware.devices
    run = partial(pretrain, corpus, out, gin_files=gin_files, gin_bindings=bindings, quiet=True)
    folder = RunFolder(out)
    try:
        run()
        lines = [json.loads(line) for line in folder.metrics.read_text().splitlines()]
        folder.remove_checkpoint(_STEPS)
        resumed_loss = run()["loss"]
    except DivergedError as error:
        return {"model": model, "passed": False, "failure": str(error)}
    first, last, steady = lines[0]["loss"], lines[-1]["loss"], lines[_WARM_UP : _SAVED_AT - 1]
    return {
        "model": model,
        "tokens_per_second": statistics.median(line["tokens_per_second"] for line in steady),
        "mfu": hardware.peak_flops and statistics.median(line["mfu"] for line in steady),
        "first_loss": first,
        "last_loss": last,
        "resumed_loss": resumed_loss,
        "passed": last < first and abs(resumed_loss - last) < _RESUMED_TOLERANCE * last,
    }


def _describe(result: dict[str, Any]) -> str:
    if "failure" in result:
        return "{model}: {failure}".format(**result)
    text = "{model}: {tokens_per_second:,.0f} tokens/s" + ", MFU {mfu:.0%}" * bool(result["mfu"])
    text += "; loss {first_loss:.3f} to {last_loss:.3f}, and {resumed_loss:.3f} when resumed"
    return text.format(**result)


def _verdict(result: dict[str, Any]) -> str:
    return "ok      " if result["passed"] else "FAILED  "
