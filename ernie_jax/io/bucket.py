"""Cloud Storage paths, with the two features that a bucket lacks: locking and appending."""

import glob
import io
import logging
import os
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import fsspec
from upath import UPath

from ernie_jax.errors import Status, UserError

# Use gcsfs's stable client, and turn its telemetry off.
os.environ.setdefault("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")
os.environ.setdefault("GCSFS_NO_TELEMETRY", "1")
# Other hosts write to the same folders, so a cached listing would be stale.
_OPTIONS: dict[str, Any] = {"use_listings_cache": False}
fsspec.config.conf.setdefault("gcs", {}).update(_OPTIONS)
# gcsfs logs each failure with a traceback before raising it.
logging.getLogger("gcsfs").addFilter(lambda record: not record.exc_info)

HEARTBEAT_SECONDS, MISSED_HEARTBEATS = 3.0, 7
_UPLOAD_SECONDS = 10.0
# A bucket keeps and bills each replaced version for a week, so a long log is uploaded less often.
_REPLACED_BYTES_PER_SECOND = 50_000


def path_of(url: str) -> Any:
    return UPath(url.rstrip("/"), **_OPTIONS)


def read(path: Any, start: int | None = None, end: int | None = None) -> bytes:
    content: bytes = path.fs.cat_file(path.path, start, end)
    return content


def open_binary(path: Any) -> io.BufferedReader:
    # fsspec's own files read a line at a time in Python.
    return io.BufferedReader(path.fs.open(path.path, block_size=16 << 20))


def names_in(folder: Any) -> set[str]:
    try:
        listed = folder.fs.ls(folder.path)
    except FileNotFoundError:
        return set()
    return {name[len(folder.path) :].strip("/") for name in listed} - {""}


def find(pattern: Any) -> dict[Any, dict[str, dict[str, Any]]]:
    """Maps each match of a name or glob to the objects at or under it, by relative name."""
    fs, objects_by_match = pattern.fs, {}
    matches: dict[str, Any] = {pattern.path: {}}
    if glob.has_magic(pattern.path) and not fs.exists(pattern.path):
        matches = fs.glob(pattern.path, detail=True)
    for match, info in sorted(matches.items()):
        objects = {match: info} if info.get("type") == "file" else fs.find(match, detail=True)
        if objects:
            objects_by_match[path_of(f"gs://{match}")] = {
                name[len(match) + 1 :]: info for name, info in objects.items() if name[-1] != "/"
            }
    return objects_by_match


def write(path: Any, content: bytes, **conditions: Any) -> None:
    try:
        path.fs.pipe_file(path.path, content, consistency="md5", **conditions)
    except FileNotFoundError:
        raise UserError(f"There is no bucket gs://{path.path.partition('/')[0]}.") from None


def generation(path: Any) -> int:
    """Returns the object's generation, which changes with each write, or 0 if it is absent."""
    try:
        return int(path.fs.info(path.path).get("generation", 0))
    except FileNotFoundError:
        return 0


@contextmanager
def lease(path: Any) -> Iterator[bool]:
    """Tries to lock `path`, and yields whether this process holds the lock.

    The holder rewrites it as a heartbeat. A silent holder is dead, so clocks need not agree.
    """
    from gcsfs.retry import GenerationMismatchError  # Must follow the settings above.

    token = uuid.uuid4().hex.encode()

    def claim(current: int) -> bool:
        # A successful write can look refused when it is retried, so check the content.
        with suppress(FileExistsError, GenerationMismatchError):
            write(path, token, if_generation_match=current)
        return is_ours()

    def is_ours() -> bool:
        with suppress(FileNotFoundError):
            return read(path) == token
        return False

    def renew() -> None:
        current = generation(path)
        if not (is_ours() and claim(current)):
            print(f"error: another command has taken over {path.parent}.", file=sys.stderr)
            os._exit(Status.MISTAKE)  # Unwinding the stack would write more files.

    initial = current = generation(path)
    for _ in range(MISSED_HEARTBEATS):
        if current and current == initial:
            time.sleep(HEARTBEAT_SECONDS)
            current = generation(path)
    if current not in (0, initial) or not claim(current):
        yield False
        return
    try:
        with _repeating(renew, lambda: HEARTBEAT_SECONDS):
            yield True
    finally:
        path.unlink(missing_ok=True)


class Log:
    """An append-only object. New bytes are uploaded periodically and composed onto its end."""

    def __init__(self, path: Any, start: bytes) -> None:
        write(path, start)
        self._path, self._size, self._generation = path, len(start), generation(path)
        self._pending, self._bytes_in_flight = bytearray(), 0
        self._upload_lock, self._stack = threading.Lock(), ExitStack()
        self._stack.callback(self.sync)
        self._stack.enter_context(_repeating(self.sync, self._interval))

    def write(self, content: bytes) -> None:
        self._pending += content

    def sync(self) -> None:
        with self._upload_lock:
            while self._pending:
                # After a failure, resend exactly the same bytes, since they may have arrived.
                self._bytes_in_flight = self._bytes_in_flight or len(self._pending)
                self._append(bytes(self._pending[: self._bytes_in_flight]))
                del self._pending[: self._bytes_in_flight]
                self._bytes_in_flight = 0

    def close(self) -> None:
        self._stack.close()

    def _interval(self) -> float:
        return max(_UPLOAD_SECONDS, self._size / _REPLACED_BYTES_PER_SECOND)

    def _append(self, content: bytes) -> None:
        path, tail = self._path, self._path.with_name(f".partial-{self._path.name}")
        write(tail, content)
        bucket, *names = (
            path.path.split("/", 1)[0],
            *(p.path.split("/", 1)[1] for p in (path, tail)),
        )
        request = {"sourceObjects": [{"name": name} for name in names], "destination": {}}
        # The precondition keeps a retry from appending the same lines twice.
        with suppress(FileExistsError):
            url = "b/{}/o/{}/compose"
            path.fs.call(
                "POST", url, bucket, names[0], json=request, ifGenerationMatch=self._generation
            )
        tail.unlink(missing_ok=True)
        info = path.fs.info(path.path)
        if info["size"] != self._size + len(content):
            raise OSError(f"{path} was changed by something else.")
        self._size, self._generation = info["size"], int(info["generation"])


@contextmanager
def _repeating(action: Callable[[], None], seconds: Callable[[], float]) -> Iterator[None]:
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(seconds()):
            with suppress(Exception):  # A lasting outage will stop the main thread too.
                action()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
