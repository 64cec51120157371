"""Cloud Storage: paths, and the two things that a bucket lacks, a lock and appending."""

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

# gcsfs's stable client, without its reports on usage.
os.environ.setdefault("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")
os.environ.setdefault("GCSFS_NO_TELEMETRY", "1")
# Other hosts write the same folders, so a remembered listing would be wrong.
_OPTIONS: dict[str, Any] = {"use_listings_cache": False}
fsspec.config.conf.setdefault("gcs", {}).update(_OPTIONS)
# It logs each failure with a traceback before raising it.
logging.getLogger("gcsfs").addFilter(lambda record: not record.exc_info)

BEAT_SECONDS, SILENT_BEATS = 3.0, 7
_UPLOAD_SECONDS = 10.0
# A bucket keeps, and bills, each replaced version for a week. So a long log is sent less often.
_REPLACED_BYTES_A_SECOND = 50_000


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
    """For each match of a name or glob, the objects at or under it, by the rest of their names."""
    fs, found = pattern.fs, {}
    matches: dict[str, Any] = {pattern.path: {}}
    if glob.has_magic(pattern.path) and not fs.exists(pattern.path):
        matches = fs.glob(pattern.path, detail=True)
    for match, about in sorted(matches.items()):
        objects = {match: about} if about.get("type") == "file" else fs.find(match, detail=True)
        if objects:
            found[path_of(f"gs://{match}")] = {
                name[len(match) + 1 :]: about for name, about in objects.items() if name[-1] != "/"
            }
    return found


def write(path: Any, content: bytes, **conditions: Any) -> None:
    try:
        path.fs.pipe_file(path.path, content, consistency="md5", **conditions)
    except FileNotFoundError:
        raise UserError(f"There is no bucket gs://{path.path.partition('/')[0]}.") from None


def generation(path: Any) -> int:
    """A number that changes with each write, or 0 if there is no such object."""
    try:
        return int(path.fs.info(path.path).get("generation", 0))
    except FileNotFoundError:
        return 0


@contextmanager
def lease(path: Any) -> Iterator[bool]:
    """Yields whether this process now holds `path`.

    A holder keeps rewriting it. One that has fallen silent is dead, so no clocks need agree.
    """
    from gcsfs.retry import GenerationMismatchError  # After the settings above.

    token = uuid.uuid4().hex.encode()

    def claim(seen: int) -> bool:
        # A write that succeeded can look refused when it is retried, so the content decides.
        with suppress(FileExistsError, GenerationMismatchError):
            write(path, token, if_generation_match=seen)
        return is_ours()

    def is_ours() -> bool:
        with suppress(FileNotFoundError):
            return read(path) == token
        return False

    def renew() -> None:
        seen = generation(path)
        if not (is_ours() and claim(seen)):
            print(f"error: another command has taken over {path.parent}.", file=sys.stderr)
            os._exit(Status.MISTAKE)  # Unwinding would write more.

    first = seen = generation(path)
    for _ in range(SILENT_BEATS):
        if seen and seen == first:
            time.sleep(BEAT_SECONDS)
            seen = generation(path)
    if seen not in (0, first) or not claim(seen):
        yield False
        return
    try:
        with _repeating(renew, lambda: BEAT_SECONDS):
            yield True
    finally:
        path.unlink(missing_ok=True)


class Log:
    """An object that grows: now and then, what is new is uploaded and joined on."""

    def __init__(self, path: Any, start: bytes) -> None:
        write(path, start)
        self._path, self._size, self._generation = path, len(start), generation(path)
        self._new, self._sending = bytearray(), 0
        self._uploading, self._stack = threading.Lock(), ExitStack()
        self._stack.callback(self.sync)
        self._stack.enter_context(_repeating(self.sync, self._interval))

    def write(self, content: bytes) -> None:
        self._new += content

    def sync(self) -> None:
        with self._uploading:
            while self._new:
                # After a failure the same bytes go again, since they may have arrived.
                self._sending = self._sending or len(self._new)
                self._append(bytes(self._new[: self._sending]))
                del self._new[: self._sending]
                self._sending = 0

    def close(self) -> None:
        self._stack.close()

    def _interval(self) -> float:
        return max(_UPLOAD_SECONDS, self._size / _REPLACED_BYTES_A_SECOND)

    def _append(self, content: bytes) -> None:
        path, tail = self._path, self._path.with_name(f".partial-{self._path.name}")
        write(tail, content)
        bucket, *names = (
            path.path.split("/", 1)[0],
            *(p.path.split("/", 1)[1] for p in (path, tail)),
        )
        request = {"sourceObjects": [{"name": name} for name in names], "destination": {}}
        # The condition keeps a retry from joining the same lines on twice.
        with suppress(FileExistsError):
            url = "b/{}/o/{}/compose"
            path.fs.call(
                "POST", url, bucket, names[0], json=request, ifGenerationMatch=self._generation
            )
        tail.unlink(missing_ok=True)
        about = path.fs.info(path.path)
        if about["size"] != self._size + len(content):
            raise OSError(f"{path} was changed by something else.")
        self._size, self._generation = about["size"], int(about["generation"])


@contextmanager
def _repeating(action: Callable[[], None], seconds: Callable[[], float]) -> Iterator[None]:
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(seconds()):
            with suppress(Exception):  # An outage that lasts will stop the main thread too.
                action()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
