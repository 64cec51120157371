"""Local copies of a bucket's shards, fetched ahead and kept within a size."""

import os
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path

from ernie_jax.corpus.shard import Shard, unusable
from ernie_jax.errors import UserError
from ernie_jax.io import files

_DEFAULT_GB = 20


class ShardCache:
    """Copies are named by checksum, so processes and corpora share one folder safely."""

    def __init__(self, folder: Path, most_bytes: float) -> None:
        self._folder, self._most_bytes = folder, most_bytes
        self._pool = ThreadPoolExecutor(8)
        self._coming: dict[str, Future[None]] = {}
        self._trimming = threading.Lock()

    def prefetch(self, path: Path, checksum: str) -> None:
        # Only `open` reports errors, for a shard that is really needed.
        self._coming = {key: work for key, work in self._coming.items() if not work.done()}
        if checksum not in self._coming and not (self._folder / checksum).exists():
            self._coming[checksum] = self._pool.submit(self._fetch, path, checksum)

    def open(self, path: Path, checksum: str) -> Shard:
        if coming := self._coming.get(checksum):
            coming.exception()
        copy = self._folder / checksum
        with suppress(OSError, UserError):
            os.utime(copy)
            return Shard.open(copy, checksum)
        # A bad copy and a bad transfer each get a second chance.
        with suppress(UserError):
            return self._download(path, checksum)
        return self._download(path, checksum)

    def _fetch(self, path: Path, checksum: str) -> None:
        self._download(path, checksum)

    def _download(self, path: Path, checksum: str) -> Shard:
        try:
            content = files.read_bytes(path)
        except FileNotFoundError:
            raise unusable(path, "missing") from None
        shard = Shard.parse(content, checksum, path)
        # A cache that cannot be written costs only speed.
        with self._trimming, suppress(OSError):
            if len(content) <= self._most_bytes:
                self._trim(self._most_bytes - len(content))
                files.write_bytes(self._folder / checksum, content, durable=False)
        return shard

    def _trim(self, room: float) -> None:
        """Keeps the copies that were used last."""
        copies = []
        for copy in files.children(self._folder):
            with suppress(FileNotFoundError):
                copies.append((copy.stat(), copy))
        for about, copy in sorted(copies, key=lambda pair: -pair[0].st_mtime):
            if (room := room - about.st_size) < 0:
                copy.unlink(missing_ok=True)


@cache
def shared() -> ShardCache:
    size = os.environ.get("ERNIE_JAX_CACHE_GB") or _DEFAULT_GB
    try:
        return ShardCache(files.cache_folder("shards"), float(size) * 1e9)
    except ValueError:
        raise UserError(f"ERNIE_JAX_CACHE_GB must be a number; got {size!r}.") from None
