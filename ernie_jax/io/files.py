"""Files and folders on disk or in a bucket. Writes are atomic: readers see no partial file."""

import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Any, BinaryIO, Protocol

from ernie_jax.errors import UserError, did_you_mean

# Keeps Orbax from reaching buckets through TensorFlow. It reads this once, at its first path.
os.environ.setdefault("EPATH_USE_TF", "0")

PARTIAL = ".partial"  # The prefix of any file or folder that is still being written.


def path_of(name: str | Path) -> Path:
    """Returns a `Path`, or for a `gs://` name an object with `Path`'s methods for reading."""
    # `Path` turns "//" into "/".
    if match := re.match(r"([a-z][a-z0-9]+):/+(.*)", str(name), re.DOTALL):
        if match[1] != "gs" or "/" not in match[2].strip("/"):
            raise UserError(f"{name}: give a local path, or gs://BUCKET/NAME.")
        path: Path = _bucket().path_of(f"gs://{match[2]}")
        return path
    return Path(os.path.expanduser(name))


def existing_file(name: str | Path) -> Path:
    if not is_file(path := path_of(name)):
        if path.exists():
            raise UserError(f"{name} is a folder or a pipe; give a file.")
        raise UserError(f"{name} does not exist.{suggest_path(path)}")
    return path


def is_remote(path: str | Path) -> bool:
    return str(path).startswith("gs://")


def cache_folder(name: str) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ernie_jax" / name


def children(folder: Path) -> list[Path]:
    """Returns the folder's entries sorted by name, or an empty list if it does not exist."""
    if is_remote(folder):
        return [folder / name for name in sorted(_bucket().names_in(folder))]
    return sorted(folder.iterdir(), key=lambda path: path.name) if folder.is_dir() else []


def suggest_path(path: Path) -> str:
    """Returns a "Did you mean" sentence if a missing local path has a similar sibling."""
    return (
        "" if is_remote(path) else did_you_mean(path.name, (p.name for p in children(path.parent)))
    )


def is_file(path: Path) -> bool:
    """Like `Path.is_file`, but a bucket's outage raises an error instead of returning False."""
    return bool(_bucket().generation(path)) if is_remote(path) else path.is_file()


def remove(path: Path) -> None:
    with suppress(FileNotFoundError):
        if is_remote(path):
            path.fs.rm(path.path, recursive=True)  # type: ignore[attr-defined]
        elif path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


def remove_partial(folder: Path) -> None:
    for path in children(folder):
        if path.name.startswith(PARTIAL):
            remove(path)


def read_bytes(path: Path, start: int | None = None, end: int | None = None) -> bytes:
    if is_remote(path):
        content: bytes = _bucket().read(path, start, end)
        return content
    with path.open("rb") as file:
        file.seek(start or 0)
        return file.read(None if end is None else end - (start or 0))


def open_binary(path: Path) -> BinaryIO:
    file: BinaryIO = _bucket().open_binary(path) if is_remote(path) else path.open("rb")
    return file


def write_bytes(path: Path, content: bytes, durable: bool = True) -> None:
    """Replaces `path` atomically, creating its folder if necessary."""
    if is_remote(path):
        _bucket().write(path, content)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{PARTIAL}-{uuid.uuid4().hex}")
    try:
        with errors_naming(path), partial.open("wb") as file:
            file.write(content)
            file.flush()
            if durable:
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=1, ensure_ascii=False) + "\n")


def read_json(path: Path) -> Any:
    content = read_bytes(path)
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is damaged: {error}") from None


def read_manifest(path: Path, kind: str, version: int) -> dict[str, Any]:
    """Reads the file that describes a stored folder, such as a corpus or a run."""
    try:
        manifest: dict[str, Any] = read_json(path)
    except (FileNotFoundError, NotADirectoryError):
        if not path.parent.exists():
            raise UserError(f"{path.parent} does not exist.{suggest_path(path.parent)}") from None
        message = f"{path.parent} is not a {kind}, or not a whole one: no {path.name}."
        raise UserError(message) from None
    if not isinstance(manifest, dict):
        raise UserError(f"{path} must hold a JSON object.")
    if manifest.get("version") not in range(1, version + 1):
        raise UserError(
            f"{path.parent} is a {kind} of format version {manifest.get('version')}; "
            f"this ernie_jax reads up to version {version}. Upgrade ernie_jax."
        )
    return manifest


def copy_tree(source: Path, target: Path, last: str = "") -> None:
    """Copies a local folder. The file named `last` goes last, to mark the copy as complete."""
    for path in sorted(source.rglob("*"), key=lambda path: path.name == last):
        if path.is_file():
            write_bytes(target / path.relative_to(source).as_posix(), path.read_bytes())


@contextmanager
def errors_naming(path: Path) -> Iterator[None]:
    """Adds `path` to any `OSError`, since a failed write does not name its file."""
    try:
        yield
    except OSError as error:
        error.filename = str(path)
        raise


class Log(Protocol):
    def write(self, content: bytes) -> None: ...

    def sync(self) -> None:
        """Blocks until everything written so far is stored."""

    def close(self) -> None: ...


def open_log(path: Path, start: bytes = b"") -> Log:
    """Opens a file for appending after `start`, the part of its content to keep."""
    log: Log = (_bucket().Log if is_remote(path) else _LocalLog)(path, start)
    return log


class _LocalLog:
    def __init__(self, path: Path, start: bytes) -> None:
        path.parent.mkdir(exist_ok=True)
        self._path, self._file = path, path.open("ab", buffering=0)
        self._file.truncate(len(start))

    def write(self, content: bytes) -> None:
        with errors_naming(self._path):
            written = 0
            try:
                while written < len(content):
                    written += self._file.write(content[written:])
            except OSError:
                # A full disk must not leave half a line.
                self._file.truncate(os.fstat(self._file.fileno()).st_size - written)
                raise

    def sync(self) -> None:
        with errors_naming(self._path):
            os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()


def _bucket() -> ModuleType:
    from ernie_jax.io import bucket  # Slow to import.

    return bucket
