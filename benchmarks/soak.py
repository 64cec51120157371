"""Kills a run at random moments, and compares its end with an undisturbed run's, bit for bit.

python -m benchmarks.soak CORPUS [--kills N] [--seed N]
"""

import argparse
import json
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

from ernie_jax.train.storage.checkpoints import read_item
from ernie_jax.train.storage.run_folder import RunFolder

_STEPS_A_KILL = 30
_SETTINGS = {
    "EncoderConfig.layers": 1,
    "EncoderConfig.width": 32,
    "EncoderConfig.heads": 2,
    "BATCH_SIZE": 8,
    "SEQ_LEN": 64,
    # So often that many kills fall inside a save.
    "CHECKPOINT_EVERY": 10,
    "EVAL_EVERY": 100,
    "Run.eval_batches": 1,
    "Run.use_seqio": False,
}


def start(corpus: str, run: RunFolder, steps: int) -> subprocess.Popen[bytes]:
    flags = [
        f"--gin.{name}={value}" for name, value in (_SETTINGS | {"TRAIN_STEPS": steps}).items()
    ]
    line = [sys.executable, "-m", "ernie_jax", "pretrain", corpus, "--out", str(run.path), *flags]
    return subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def kill(process: subprocess.Popen[bytes], run: RunFolder, rng: random.Random) -> str:
    """Returns what the run was doing. A clock alone would nearly always find it starting."""
    began, phase = time.time(), "starting"
    if rng.random() < 0.2:
        time.sleep(rng.uniform(0, 6))
    else:
        target = max(run.steps(), default=0) + rng.randint(1, _STEPS_A_KILL)
        while process.poll() is None and not any(
            line["step"] >= target and line["time"] > began for line in lines_of(run)[-1:]
        ):
            time.sleep(0.01)
        time.sleep(rng.uniform(0, 0.4))
        phase = "training"
    process.kill()
    if process.wait() != -signal.SIGKILL:
        sys.exit(f"The run ended by itself, with status {process.returncode}.")
    return "saving" if phase == "training" and run.unfinished_checkpoints() else phase


def lines_of(run: RunFolder) -> list[dict[str, Any]]:
    text = run.metrics.read_text() if run.metrics.exists() else ""
    return [json.loads(line) for line in text.split("\n")[:-1]]


def outcome(run: RunFolder) -> Any:
    weights = {name: w.tobytes() for name, w in read_item(run.checkpoint(None)).items()}
    return weights, [(line["step"], line["loss"], line.get("eval")) for line in lines_of(run)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng, steps = random.Random(options.seed), _STEPS_A_KILL * (options.kills + 2)
    with tempfile.TemporaryDirectory() as scratch:
        calm, killed = (RunFolder(Path(scratch) / name) for name in ("calm", "killed"))
        start(options.corpus, calm, steps).wait()
        phases: Counter[str] = Counter()
        for number in range(1, options.kills + 1):
            phases[phase := kill(start(options.corpus, killed, steps), killed, rng)] += 1
            print(f"kill {number}: {phase}, with checkpoints {killed.steps()}", flush=True)
        start(options.corpus, killed, steps).wait()
        if outcome(calm) != outcome(killed):
            sys.exit("The two runs differ.")
    print(f"After {steps:,} steps and the kills {dict(phases)}, all weights and losses are equal.")


if __name__ == "__main__":
    main()
