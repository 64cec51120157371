"""Prefetching: computing results in background threads before they are needed."""

import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def prefetch(
    function: Callable[[Item], Result], items: Iterable[Item], depth: int, threads: int
) -> Generator[Result, None, None]:
    """Yields `map(function, items)` in order, computing up to `depth` results in advance."""
    pool = ThreadPoolExecutor(threads)
    futures = (pool.submit(function, item) for item in items)
    try:
        waiting = deque(itertools.islice(futures, depth))
        while waiting:
            result = waiting.popleft().result()
            waiting.extend(itertools.islice(futures, 1))
            yield result
    finally:
        pool.shutdown(cancel_futures=True)
