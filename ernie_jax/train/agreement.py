"""Checking that all hosts were given the same run, and the same folder."""

import time
import uuid
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import jax

from ernie_jax.errors import UserError
from ernie_jax.io import files
from ernie_jax.train import hosts
from ernie_jax.train.config import Run
from ernie_jax.train.storage.run_folder import RunFolder, differences


def require_same_run(definition: Mapping[str, Any], run: Run) -> None:
    """Refuses hosts whose settings differ, since they would mix two runs or deadlock."""
    pace = {name: getattr(run, name) for name in ("checkpoint_every", "eval_every", "eval_batches")}
    ours = dict(definition) | pace | {"layout": asdict(run.layout)}
    if changes := differences(hosts.from_first(lambda: ours), ours):
        raise UserError(f"The first host has another {changes}. Give all hosts one command.")


def require_same_folder(folder: RunFolder, timeout: int) -> None:
    """Refuses a folder that is not shared, since each host writes its own part of a checkpoint."""
    if jax.process_count() == 1:
        return
    name = f"{files.PARTIAL}-{uuid.uuid4().hex}"
    if hosts.is_first():
        files.write_text(folder.path / name, "")
    mark = folder.path / hosts.all_gather(name)[0]
    # A network file system may take a while to show it.
    deadline = time.monotonic() + timeout
    while mark not in files.children(folder.path):
        if time.monotonic() > deadline:
            raise UserError(
                f"{folder.path} is not the first host's folder. "
                "Put --out on a file system that all hosts share, or at gs://."
            )
        time.sleep(1)
    hosts.all_gather()
    if hosts.is_first():
        files.remove(mark)
