"""A local cache of a bucket's shards, with prefetching and a size limit."""

import os
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path

from ernie_jax.corpus.shard import Shard, shard_error
from ernie_jax.errors import UserError
from ernie_jax.io import files

_DEFAULT_GB = 20


class ShardCache:
    """Files are named by checksum, so processes and corpora can safely share one folder."""

    def __init__(self, folder: Path, max_bytes: float) -> None:
        self._folder, self._max_bytes = folder, max_bytes
        self._pool = ThreadPoolExecutor(8)
        self._pending: dict[str, Future[None]] = {}
        self._lock = threading.Lock()

    def prefetch(self, path: Path, checksum: str) -> None:
        # Errors are ignored here; `open` reports them if the shard is really needed.
        self._pending = {key: job for key, job in self._pending.items() if not job.done()}
        if checksum not in self._pending and not (self._folder / checksum).exists():
            self._pending[checksum] = self._pool.submit(self._fetch, path, checksum)

    def open(self, path: Path, checksum: str) -> Shard:
        if download := self._pending.get(checksum):
            download.exception()
        copy = self._folder / checksum
        with suppress(OSError, UserError):
            os.utime(copy)
            return Shard.open(copy, checksum)
        # A damaged cached copy is downloaded again, and a damaged download is retried once.
        with suppress(UserError):
            return self._download(path, checksum)
        return self._download(path, checksum)

    def _fetch(self, path: Path, checksum: str) -> None:
        self._download(path, checksum)

    def _download(self, path: Path, checksum: str) -> Shard:
        try:
            content = files.read_bytes(path)
        except FileNotFoundError:
            raise shard_error(path, "missing") from None
        shard = Shard.parse(content, checksum, path)
        # A cache that cannot be written costs only speed.
        with self._lock, suppress(OSError):
            if len(content) <= self._max_bytes:
                self._evict(self._max_bytes - len(content))
                files.write_bytes(self._folder / checksum, content, durable=False)
        return shard

    def _evict(self, free_bytes: float) -> None:
        """Deletes the least recently used files until the rest fit in `free_bytes`."""
        copies = []
        for copy in files.children(self._folder):
            with suppress(FileNotFoundError):
                copies.append((copy.stat(), copy))
        for stat, copy in sorted(copies, key=lambda pair: -pair[0].st_mtime):
            if (free_bytes := free_bytes - stat.st_size) < 0:
                copy.unlink(missing_ok=True)


@cache
def shared() -> ShardCache:
    size = os.environ.get("ERNIE_JAX_CACHE_GB") or _DEFAULT_GB
    try:
        return ShardCache(files.cache_folder("shards"), float(size) * 1e9)
    except ValueError:
        raise UserError(f"ERNIE_JAX_CACHE_GB must be a number; got {size!r}.") from None
