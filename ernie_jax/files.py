"""Writing files and folders so that an interruption never leaves half of one in use."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock

from ernie_jax.errors import UserError

PARTIAL = ".partial"
LOCK = ".lock"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keeps other commands out of `folder`. The lock dies with its process."""
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file; give a folder as --out.")
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / LOCK, blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise UserError(f"{folder} is being written by another command.") from None
    try:
        yield
    finally:
        (folder / LOCK).unlink(missing_ok=True)
        lock.release()


def require_empty(folder: Path) -> None:
    if folder.is_dir() and {path.name for path in folder.iterdir()} - {PARTIAL, LOCK}:
        raise UserError(f"{folder} is not empty; remove it or choose another --out.")


@contextmanager
def new_folder(folder: Path, last: str) -> Iterator[Path]:
    """Yields a staging folder whose files move into `folder` on success.

    The file named `last` moves last, so it marks a whole result.
    """
    require_empty(folder)
    existed = folder.exists()
    try:
        with locked(folder):
            staging = folder / PARTIAL
            shutil.rmtree(staging, ignore_errors=True)
            staging.mkdir()
            try:
                yield staging
                for path in sorted(staging.iterdir(), key=lambda path: path.name == last):
                    path.rename(folder / path.name)
            finally:
                shutil.rmtree(staging, ignore_errors=True)
    finally:
        if not existed and folder.is_dir() and not any(folder.iterdir()):
            folder.rmdir()


def write_text(path: Path, text: str) -> None:
    """Replaces `path` in one step."""
    partial = path.with_name(PARTIAL)
    with partial.open("w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=1, ensure_ascii=False) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged: {error}") from None


def read_manifest(path: Path, kind: str, version: int) -> dict[str, Any]:
    """Reads the file that describes a stored folder, such as a corpus or a run."""
    if not path.parent.exists():
        raise UserError(f"{path.parent} does not exist.")
    if not path.is_file():
        raise UserError(f"{path.parent} is not a {kind}, or not a whole one: no {path.name}.")
    manifest: dict[str, Any] = read_json(path)
    if manifest.get("version") != version:
        raise UserError(
            f"{path.parent} is a {kind} of format version {manifest.get('version')}; "
            f"this ernie_jax reads version {version}. Upgrade ernie_jax."
        )
    return manifest
