"""Orbax checkpoints. The weights are an item of their own, so they can be read alone."""

import errno
import logging
import os
import re
import sys
import uuid
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp

from ernie_jax.errors import DivergedError, Outage, UserError, is_access_error
from ernie_jax.io import files, stored
from ernie_jax.train import hosts
from ernie_jax.train.storage.orbax_paths import orbax_path
from ernie_jax.train.storage.run_folder import RunFolder

Items = dict[str, Any]
_CHECKSUMS = "checksums"
# TensorStore's words for trouble in reaching a file. System error 2 is a missing one.
_NOT_DAMAGE = re.compile(
    "UNAVAILABLE|DEADLINE_EXCEEDED|ABORTED|PERMISSION_DENIED|UNAUTHENTICATED|RESOURCE_EXHAUSTED"
    r"|os_error_code='(?!2')"
)


class CheckpointStore:
    """Saves and restores a run's checkpoints. Every host calls every method at the same steps."""

    def __init__(self, folder: RunFolder, kept: int) -> None:
        self.folder, self._kept = folder, kept
        self._interim: set[int] = set()
        self._writer = ocp.AsyncCheckpointer(ocp.CompositeCheckpointHandler())
        self._background = ThreadPoolExecutor(1)
        self._saving: Future[None] = self._background.submit(lambda: None)

    def __enter__(self) -> "CheckpointStore":
        return self

    def __exit__(self, kind: Any, error: BaseException | None, trace: Any) -> None:
        """Waits for the last save, unless other hosts may never do their part of it."""
        if error is None or isinstance(error, hosts.COMMON):
            self._saving.result()
        self._background.shutdown(wait=jax.process_count() == 1)

    def resume(
        self, abstract: Callable[[int], Items], say: Callable[[str], None]
    ) -> tuple[int, Items | None]:
        """Restores the newest undamaged checkpoint, in the shardings of `abstract(step)`."""
        folder, damaged = self.folder, {}
        for step in reversed(hosts.from_first(lambda: folder.steps()) or []):
            items, fault = _restore(folder.checkpoints / str(step), abstract(step))
            if not fault:
                break
            damaged[step] = fault
        else:
            step, items = 0, None
        if damaged and not step:
            newest = max(damaged)
            raise UserError(
                f"No checkpoint in {folder.checkpoints} can be read (step {newest}: "
                f"{damaged[newest]}). Restore one, or remove that folder to train from the start."
            )
        if hosts.is_first():
            for number, fault in damaged.items():
                aside = folder.checkpoints / f"{number}-damaged-{uuid.uuid4().hex[:6]}"
                orbax_path(folder.checkpoints / str(number)).rename(orbax_path(aside))
                say(
                    f"The checkpoint of step {number:,} is damaged ({fault}), and is now {aside}. "
                    f"Falling back to step {step:,}."
                )
            for unfinished in folder.unfinished_checkpoints():
                files.remove(unfinished)
        hosts.all_gather()
        return step, items

    def mark_interim(self, step: int) -> None:
        """Marks a timed checkpoint, which lasts until two are newer, and evicts no other."""
        self._interim.add(step)

    def save(self, step: int, items: Items) -> None:
        """Returns once the arrays are off the devices; the files are written in the background."""
        finite, checksums = _inspect(items)
        if not finite:
            raise DivergedError(f"The weights after step {step} are not finite.")
        self._saving.result()
        parts: Items = {name: ocp.args.StandardSave(tree) for name, tree in items.items()}
        parts[_CHECKSUMS] = ocp.args.JsonSave(checksums)
        path = self.folder.checkpoints / str(step)
        with _explaining_write_errors(path):
            self._writer.save(orbax_path(path), args=ocp.args.Composite(**parts))
        self._saving = self._background.submit(self._finish, path)

    def check(self) -> None:
        """Raises if a save has failed."""
        if self._saving.done():
            self._saving.result()

    def _finish(self, path: Path) -> None:
        with _explaining_write_errors(path):
            self._writer.wait_until_finished()
        if hosts.is_first():
            steps = self.folder.steps()
            lasting = [step for step in steps if step not in self._interim]
            outdated = self._interim.intersection(steps[: -min(2, self._kept)])
            for step in sorted(outdated.union(lasting[: -self._kept])):
                self.folder.remove_checkpoint(step)


def read_item(checkpoint: Path, name: str = "parameters") -> dict[str, Any]:
    """Reads one checkpoint's weights, or its optimizer's state, as NumPy arrays."""
    path, reader = orbax_path(checkpoint) / name, ocp.PyTreeCheckpointHandler()
    with _catching_damage() as faults:
        as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(np.ndarray), reader.metadata(path).tree)
        item = dict(reader.restore(path, args=ocp.args.PyTreeRestore(restore_args=as_numpy)))
        # In NumPy, so that an export leaves the accelerator to the run.
        total = sum(int(leaf.view(np.uint32).sum()) for leaf in jax.tree.leaves(item))
        _verify(checkpoint, {name: total % 2**32})
        return item
    raise UserError(f"The checkpoint {checkpoint} is damaged ({faults[0]}). Choose another --step.")


def _restore(checkpoint: Path, abstract: Items) -> tuple[Items, str | None]:
    """Restores the items or names the damage. Hosts read alone, so none is left waiting."""
    items: Items = {}
    with _catching_damage() as faults:
        for name, tree in abstract.items():
            path, wanted = orbax_path(checkpoint) / name, ocp.args.StandardRestore(tree)
            items[name] = ocp.StandardCheckpointHandler().restore(path, args=wanted)
    if not any(all_faults := hosts.all_gather(faults)):
        checksums = _inspect(items)[1]
        with _catching_damage() as faults:
            _verify(checkpoint, checksums)
        all_faults = hosts.all_gather(faults)
    fault = next((faults[0] for faults in all_faults if faults), None)
    return {} if fault else items, fault


def _inspect(items: Items) -> tuple[bool, dict[str, int]]:
    """Returns whether all is finite, and each item's checksum, which Orbax does not keep."""
    finite, checksums = True, {}
    # CPU devices share threads, and deadlock with many collectives in flight.
    wait = jax.block_until_ready if jax.default_backend() == "cpu" else lambda x: x
    for name, tree in items.items():
        found = jax.device_get([wait(_inspect_array(leaf)) for leaf in jax.tree.leaves(tree)])
        faults, total = np.stack(found).sum(0, np.uint32).tolist()
        finite, checksums[name] = finite and not faults, total
    return finite, checksums


@jax.jit
def _inspect_array(x: jax.Array) -> jax.Array:
    """Checks and sums one array. A sum of bits is the same on any mesh."""
    return jnp.stack([~jnp.isfinite(x).all(), x.view(jnp.uint32).sum()])


def _verify(checkpoint: Path, checksums: Items) -> None:
    content = ocp.JsonCheckpointHandler().restore(orbax_path(checkpoint) / _CHECKSUMS)
    written = stored.convert(content, dict[stored.Name, stored.Count], f"its {_CHECKSUMS}")
    for name, checksum in checksums.items():
        if written.get(name) != checksum:
            raise ValueError(f"the checksum of its {name} is wrong")


@contextmanager
def _catching_damage() -> Iterator[list[str]]:
    _silence_orbax()
    faults: list[str] = []
    try:
        yield faults
    except Exception as error:  # Orbax wraps what TensorStore raises in a bare Exception.
        message = " ".join(map(str, _chain(error)))
        if isinstance(error, jax.errors.JaxRuntimeError):
            raise
        if _NOT_DAMAGE.search(message) or any(map(is_access_error, _chain(error))):
            raise Outage(f"The checkpoint cannot be read just now: {_brief(error)}") from None
        faults.append(_brief(error))


@contextmanager
def _explaining_write_errors(checkpoint: Path) -> Iterator[None]:
    _silence_orbax()
    try:
        yield
    except Exception as error:
        message = " ".join(map(str, _chain(error)))
        for number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            if os.strerror(number) in message:
                raise UserError(
                    f"{checkpoint} cannot be written: {os.strerror(number)}. Earlier checkpoints "
                    "are whole; make room, and repeat the command."
                ) from None
        if isinstance(error, jax.errors.JaxRuntimeError):
            raise
        raise Outage(f"{checkpoint} cannot be written: {_brief(error)}") from None


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__


def _brief(error: BaseException) -> str:
    cause = list(_chain(error))[-1]
    return (str(cause) or repr(cause)).splitlines()[0].split(" [")[0][:200]


@cache
def _silence_orbax() -> None:
    """Silences Orbax, which logs a failure and then a traceback for each array in flight."""
    logging.getLogger("absl").addFilter(lambda record: not record.exc_info)
    logging.getLogger("asyncio").addFilter(lambda record: "orbax" not in record.getMessage())
    warnings.filterwarnings("ignore", "coroutine '.*serialize.*' was never awaited")
    hook = sys.unraisablehook

    def unless_abandoned(unraisable: Any) -> None:
        if str(unraisable.exc_value) != "Event loop is closed":
            hook(unraisable)

    sys.unraisablehook = unless_abandoned
