"""`ernie-jax`, recording the rows that it builds, and meeting the fault "HOST KIND STEP"."""

import json
import os
import signal
import sys

from ernie_jax.cli.main import main
from ernie_jax.report.progress import PretrainingProgress
from ernie_jax.train.curriculum import Curriculum
from ernie_jax.train.storage.checkpoints import CheckpointStore


def after(cls, name, action):
    def both(*arguments):
        result = real(*arguments)
        action(result, *arguments)
        return result

    real = getattr(cls, name)
    setattr(cls, name, both)


def record(batch, curriculum, step, rows):
    print(json.dumps([step, batch.row.tolist(), batch.tokens.tolist()]), file=built, flush=True)


def strike(step, *kinds):
    if host == os.environ["ERNIE_JAX_PROCESS_ID"] and kind in kinds and step == int(when):
        os.kill(os.getpid(), getattr(signal, kind.removesuffix("-in-save")))


if __name__ == "__main__":
    path, fault, *arguments = sys.argv[1:]
    host, kind, when = fault.split()
    after(Curriculum, "batch", record)
    after(
        PretrainingProgress,
        "on_step",
        lambda _, __, event: strike(event.step, "SIGTERM", "SIGKILL", "SIGSTOP"),
    )
    after(CheckpointStore, "save", lambda _, __, step, ___: strike(step, "SIGKILL-in-save"))
    with open(path, "w") as built:
        main(arguments)
