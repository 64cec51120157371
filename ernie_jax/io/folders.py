"""Output folders: one command at a time, and nothing of a user's overwritten."""

import glob
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import filelock

from ernie_jax.errors import UserError
from ernie_jax.io import files

LOCK = ".lock"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keeps other commands out of `folder`. A dead process holds no lock."""
    if files.is_file(folder):
        raise UserError(f"{folder} is a file; give a folder as --out.")
    if files.is_remote(folder):
        # The client would take the name for a pattern, and delete what matches it.
        if glob.has_magic(str(folder)):
            raise UserError(f"{folder}: a folder to write in a bucket cannot have *, ? or [.")
        from ernie_jax.io.bucket import lease as hold
    else:
        hold = _hold_on_disk
    with hold(folder / LOCK) as held:
        if not held:
            raise UserError(f"{folder} is being written by another command.")
        yield


@contextmanager
def _hold_on_disk(path: Path) -> Iterator[bool]:
    existed = path.parent.exists()
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(path, blocking=False)
    with suppress(filelock.Timeout):
        lock.acquire()
    try:
        yield lock.is_locked
    finally:
        if lock.is_locked:
            path.unlink(missing_ok=True)
            lock.release()
            if not existed and not files.children(path.parent):
                path.parent.rmdir()


def require_empty(folder: Path, but: Collection[str] = ()) -> None:
    names = {path.name for path in files.children(folder)} - {LOCK, *but}
    if any(not name.startswith(files.PARTIAL) for name in names):
        raise UserError(f"{folder} is not empty; remove it or choose another --out.")


@contextmanager
def new_folder(folder: Path, last: str) -> Iterator[Path]:
    """Yields a local folder whose files move into `folder` on success, `last` last of all."""
    require_empty(folder)
    with locked(folder):
        require_empty(folder)
        files.remove_partial(folder)
        beside = None if files.is_remote(folder) else folder
        with TemporaryDirectory(prefix=files.PARTIAL, dir=beside) as staging:
            try:
                yield Path(staging)
            except OSError as error:
                # A full disk may name no file, and the staging folder will be gone.
                where = str(error.filename or staging)
                error.filename = where.replace(staging, str(beside or staging))
                raise
            if beside is None:
                files.copy_tree(Path(staging), folder, last)
            else:
                for path in sorted(Path(staging).iterdir(), key=lambda path: path.name == last):
                    path.rename(folder / path.name)
