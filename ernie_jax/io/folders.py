"""Output folders, which admit one command at a time and never overwrite a user's files."""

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
    """Locks `folder` against other commands. The lock is released if the process dies."""
    if files.is_file(folder):
        raise UserError(f"{folder} is a file; give a folder as --out.")
    if files.is_remote(folder):
        # gcsfs would treat the name as a glob, and delete whatever matches it.
        if glob.has_magic(str(folder)):
            raise UserError(f"{folder}: a folder to write in a bucket cannot have *, ? or [.")
        from ernie_jax.io.bucket import lease as lock_fn
    else:
        lock_fn = _local_lock
    with lock_fn(folder / LOCK) as acquired:
        if not acquired:
            raise UserError(f"{folder} is being written by another command.")
        yield


@contextmanager
def _local_lock(path: Path) -> Iterator[bool]:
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
    """Yields a local staging folder. On success its files move to `folder`, `last` at the end."""
    require_empty(folder)
    with locked(folder):
        require_empty(folder)
        files.remove_partial(folder)
        staging_parent = None if files.is_remote(folder) else folder
        with TemporaryDirectory(prefix=files.PARTIAL, dir=staging_parent) as staging:
            try:
                yield Path(staging)
            except OSError as error:
                # A full-disk error may name no file, and the staging folder is about to go.
                filename = str(error.filename or staging)
                error.filename = filename.replace(staging, str(staging_parent or staging))
                raise
            if staging_parent is None:
                files.copy_tree(Path(staging), folder, last)
            else:
                for path in sorted(Path(staging).iterdir(), key=lambda path: path.name == last):
                    path.rename(folder / path.name)
