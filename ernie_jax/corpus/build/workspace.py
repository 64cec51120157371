"""A corpus under construction. Each job leaves a receipt, so a later attempt does only the rest."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from joblib import Parallel, delayed

from ernie_jax.corpus import store
from ernie_jax.corpus.store import vocabulary
from ernie_jax.errors import UserError
from ernie_jax.io import files, folders, stored
from ernie_jax.io.prefetch import prefetch

MARK = f"{files.PARTIAL}-corpus-"
SHARDS = "shards"
_RECEIPTS = "receipts"
_RESULTS = (SHARDS, vocabulary.FILE, vocabulary.CONFIG)

T = TypeVar("T")


class DamagedWork(UserError):
    """A file from an earlier attempt is damaged. The rest of that attempt's work is still good."""

    def __init__(self, reason: object) -> None:
        super().__init__(f"{reason}\nDelete that file, and the same command goes on from there.")


@dataclass(frozen=True)
class Job:
    """A unit of work. It may run anywhere, and more than once: it always writes the same bytes."""

    receipt: Path
    work: Callable[[], Any]
    folder: str  # The working directory, since a worker may have started in another.

    def __call__(self) -> None:
        if os.path.isdir(self.folder):
            os.chdir(self.folder)
        try:
            result = self.work()
        except UserError as error:
            # A cluster would retry it, and bury the message in its logs.
            files.write_json(self.receipt.parent.parent / "mistake.json", str(error))
            raise
        files.write_json(self.receipt, result)


# Runs jobs, given about how many there are, and yields whenever it knows that one has ended.
Runner = Callable[[Iterable[Job], int], Iterable[None]]


def on_cores(workers: int, jobs: Iterable[Job], count: int) -> Iterable[None]:
    """Runs jobs in local processes. A single job runs in this one, which has already started."""
    # joblib replaces a worker that has grown by 300 MB, which loses nothing.
    warnings.filterwarnings("ignore", "A worker stopped while some jobs")
    parallel = Parallel(workers if count > 1 else 1, return_as="generator", batch_size=1)
    completions: Iterable[None] = parallel(delayed(job)() for job in jobs)
    return completions


class Workspace:
    def __init__(self, out: Path, scratch: Path, runner: Runner) -> None:
        self.out, self.scratch, self._runner = out, scratch, runner
        self.fitted = scratch / "fitted"  # The vocabulary, phrases and marker rates.
        self._done = {path.name for path in files.children(scratch / _RECEIPTS)}
        # A shard may have been deleted since.
        present = {path.name for path in files.children(out / SHARDS)}
        self._done -= {name for name in self._done if name.endswith(".safetensors")} - present

    def discard_if_changed(self, checksum: str) -> None:
        """Discards what an earlier attempt made from rows that had another checksum."""
        record = self.scratch / f"rows-{checksum}"
        if record.exists():
            return
        self._done -= {name for name in self._done if name.endswith(".safetensors")}
        # The old record goes first and the new one comes last, so that a kill between is safe.
        old = [path for path in files.children(self.scratch) if path.name.startswith("rows-")]
        for path in (*old, self.fitted, self.out / SHARDS):
            files.remove(path)
        for path in files.children(self.scratch / _RECEIPTS):
            if path.name not in self._done:
                files.remove(path)
        files.write_text(record, "")

    def run(
        self,
        jobs: Iterable[tuple[str, Callable[[], T]]],
        schema: type[T],
        count: int,
        progress: Callable[[int], None],
    ) -> list[T]:
        """Runs the jobs that have no receipt, and returns every result. `progress` gets a count."""
        receipts, resumed = [], 0

        def pending() -> Iterator[Job]:
            nonlocal resumed
            for name, work in jobs:
                receipts.append(self.scratch / _RECEIPTS / name)
                resumed += name in self._done
                if name not in self._done:
                    yield Job(receipts[-1], work, os.getcwd())

        progress(0)
        error_file = self.scratch / "mistake.json"
        files.remove(error_file)
        try:
            for ended, _ in enumerate(self._runner(pending(), count), 1):
                progress(resumed + ended)
        except Exception as error:
            if isinstance(error, UserError) or not error_file.exists():
                raise
            raise UserError(stored.read(error_file, str)) from None
        try:
            return list(prefetch(lambda receipt: stored.read(receipt, schema), receipts, 32, 32))
        except UserError as error:
            raise DamagedWork(error) from None


def require_writable(out: Path) -> None:
    """Raises unless `out` is empty, or holds only a corpus that was never finished."""
    names = {path.name for path in files.children(out)}
    started = any(name.startswith(MARK) for name in names)
    folders.require_empty(out, (*_RESULTS, store.MANIFEST) if started else ())


@contextmanager
def opened(out: Path, key: str, runner: Runner) -> Iterator[Workspace]:
    """Keeps the work of an earlier attempt with the same `key`. Bad input leaves nothing."""
    require_writable(out)
    with folders.locked(out):
        require_writable(out)
        scratch = out / f"{MARK}{key}"
        if not scratch.exists():
            if (out / store.MANIFEST).exists():
                folders.require_empty(out)
            _discard(out)
            files.write_text(scratch / "started", "")
        try:
            yield Workspace(out, scratch, runner)
        except UserError as error:
            if not isinstance(error, DamagedWork):
                _discard(out)
            raise
        files.remove_partial(out / SHARDS)
        files.remove_partial(out)


def _discard(out: Path) -> None:
    """Deletes receipts before the files that they record, and the workspace's marker last."""
    for path in files.children(out):
        if path.name.startswith(MARK):
            files.remove(path / _RECEIPTS)
    for name in _RESULTS:
        files.remove(out / name)
    files.remove_partial(out)
