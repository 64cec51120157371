"""Mixing several streams of one task by weight."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Protocol

from ernie_jax.corpus.hashing import Indices
from ernie_jax.data.interleave import interleave
from ernie_jax.data.stream import Rows

_PRECISION = 1_000_000


class Batches(Protocol):
    """The interface that a run needs from a stream of rows, such as `Stream`."""

    rows_per_pass: int  # 0 if it is not known.

    def batch(self, first: int, size: int, rows: Indices) -> Rows: ...

    def one_pass(self, batch_size: int) -> Iterator[Rows]: ...


class Mixture:
    """Every batch takes its share of rows from each stream, so seeking takes constant time."""

    def __init__(self, streams: Sequence[tuple[Batches, float]]) -> None:
        total = sum(weight for _, weight in streams)
        self._shares = {s: max(1, round(_PRECISION * weight / total)) for s, weight in streams}
        self.rows_per_pass = sum(stream.rows_per_pass for stream in self._shares)

    def batch(self, number: int, size: int, rows: Indices) -> Iterator[tuple[Rows, Indices]]:
        """Yields each stream's part of a batch's sorted `rows`, with the indices of that part."""
        before, after = (interleave(self._shares, n * size) for n in (number, number + 1))
        start = 0
        for stream, first in before.items():
            end = start + after[stream] - first
            if len(selected := rows[(start <= rows) & (rows < end)]):
                yield stream.batch(first, end - start, selected - start), selected
            start = end

    def one_pass(self, size: int, batches: int, parts: int) -> Iterator[Rows]:
        """Yields a pass's first `batches`, from all streams, each as `parts` blocks of `size`."""
        for stream, count in interleave(self._shares, batches).items():
            yield from itertools.islice(stream.one_pass(size), parts * max(count, min(1, batches)))
