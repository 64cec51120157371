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
    """A file of an earlier attempt is unfit. The rest of that attempt's work is still good."""

    def __init__(self, why: object) -> None:
        super().__init__(f"{why}\nDelete that file, and the same command goes on from there.")


@dataclass(frozen=True)
class Job:
    """It may run anywhere, and more than once: it always writes the same bytes."""

    receipt: Path
    work: Callable[[], Any]
    folder: str  # What relative paths start from. A worker may have started elsewhere.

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
    """A lone job stays in this process, which has already started."""
    # joblib replaces a worker that has grown by 300 MB, which loses nothing.
    warnings.filterwarnings("ignore", "A worker stopped while some jobs")
    parallel = Parallel(workers if count > 1 else 1, return_as="generator", batch_size=1)
    ends: Iterable[None] = parallel(delayed(job)() for job in jobs)
    return ends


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
        works: Iterable[tuple[str, Callable[[], T]]],
        schema: type[T],
        count: int,
        tell: Callable[[int], None],
    ) -> list[T]:
        """Each named work's result. `tell` hears how many of the `count` are done."""
        receipts, found = [], 0

        def left() -> Iterator[Job]:
            nonlocal found
            for name, work in works:
                receipts.append(self.scratch / _RECEIPTS / name)
                found += name in self._done
                if name not in self._done:
                    yield Job(receipts[-1], work, os.getcwd())

        tell(0)
        mistake = self.scratch / "mistake.json"
        files.remove(mistake)
        try:
            for ended, _ in enumerate(self._runner(left(), count), 1):
                tell(found + ended)
        except Exception as error:
            if isinstance(error, UserError) or not mistake.exists():
                raise
            raise UserError(stored.read(mistake, str)) from None
        try:
            return list(prefetch(lambda receipt: stored.read(receipt, schema), receipts, 32, 32))
        except UserError as error:
            raise DamagedWork(error) from None


def require_writable(out: Path) -> None:
    """`out` must be empty, or hold only a corpus that was never finished."""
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
    """Receipts go before what they vouch for, and the mark that it is all ours goes last."""
    for path in files.children(out):
        if path.name.startswith(MARK):
            files.remove(path / _RECEIPTS)
    for name in _RESULTS:
        files.remove(out / name)
    files.remove_partial(out)
