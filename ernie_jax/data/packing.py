"""The packer: it assigns examples to rows from their lengths alone, and lays the rows out.

`cut_to_fill` is for running text, which may be cut between any two words. `exact_fit` is for a
whole shard's examples, in any order. `best_fit` places examples in the order given.
"""

import bisect
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from ernie_jax.corpus import ragged
from ernie_jax.corpus.hashing import Indices, kernel
from ernie_jax.corpus.shard import UNIT_START, WORD_START

# A gap too small for this many tokens stays padding.
_MIN_CHUNK_TOKENS = 4

Packed = Sequence[Sequence[int]]  # The indices of the examples in each row.


class Shape(NamedTuple):
    rows: int
    length: int
    slots: int  # The maximum number of examples in a row.


class RowLayout:
    """The positions of packed examples in a batch. Any remaining rows of the shape are empty."""

    def __init__(self, lengths: Sequence[Sequence[int]], shape: Shape) -> None:
        """`lengths` holds, for each row, the lengths of its examples."""
        counts = np.array(list(map(len, lengths)), np.int64)
        self.shape, self.lengths = shape, np.fromiter(itertools.chain(*lengths), np.int64)
        row, self._slot = ragged.run_ids(counts), ragged.ranges(0 * counts, counts)
        before = ragged.offsets_of(self.lengths)[:-1]
        self.starts = before - before[np.arange(len(before)) - self._slot]
        # Each example's index among all of the batch's slots, and each token's among all positions.
        self.slot_index = row * shape.slots + self._slot
        self.token_index = ragged.ranges(row * shape.length + self.starts, self.lengths)

    def by_token(self, values: Any, fill: int = 0) -> np.ndarray:
        """Scatters a value for each token into an array of [rows, length]."""
        return self._scatter(np.asarray(values), self.token_index, self.shape.length, fill)

    def by_example(self, values: Any, fill: int = 0) -> np.ndarray:
        """Scatters a value for each example into an array of [rows, slots]."""
        return self._scatter(np.asarray(values), self.slot_index, self.shape.slots, fill)

    @property
    def positions(self) -> np.ndarray:
        return self.by_token(ragged.ranges(0 * self.lengths, self.lengths))

    @property
    def segments(self) -> np.ndarray:
        return self.by_token(np.repeat(self._slot + 1, self.lengths))

    def _scatter(self, values: np.ndarray, index: Indices, width: int, fill: int) -> np.ndarray:
        dtype = np.float32 if values.dtype.kind == "f" else np.int32
        full = np.full((self.shape.rows * width, *values.shape[1:]), fill, dtype)
        full[index] = values
        return full.reshape(self.shape.rows, width, *values.shape[1:])


def best_fit(lengths: Sequence[int], order: Iterable[int], length: int) -> list[list[int]]:
    """Puts each example, in this `order`, into the fullest row that has room for it."""
    rows: list[list[int]] = []
    by_room: dict[int, list[list[int]]] = {}
    rooms: list[int] = []  # The keys of `by_room`, in order.
    for example in order:
        at = bisect.bisect_left(rooms, lengths[example])
        if at == len(rooms):
            rows.append(row := [])
            room = length
        else:
            row = by_room[room := rooms[at]].pop()
            if not by_room[room]:
                del by_room[rooms.pop(at)]
        row.append(example)
        if (room := room - lengths[example]) not in by_room:
            bisect.insort(rooms, room)
        by_room.setdefault(room, []).append(row)
    return rows


@register_jitable
def word_boundary(flags: NDArray[np.uint8], start: int, limit: int) -> int:
    """Returns where to end a span, at or before `limit`, preferring a nearby unit boundary."""
    for boundary, reach in ((UNIT_START, 4), (WORD_START, 32)):
        for end in range(limit, max(start, limit - reach), -1):
            if flags[end] & boundary:
                return end
    return limit


@kernel
def cut_to_fill(
    spans: Indices, flags: NDArray[np.uint8], row_length: int, slots: int
) -> tuple[Indices, Indices, Indices]:
    """Lays examples end to end; one that overflows a row continues in the next."""
    chunks = [(0, 0, 0)][:0]
    rows, room = [0], row_length
    for example in range(len(spans)):
        start, end = spans[example, 0, 0], spans[example, 0, 1]
        while start < end:
            stop = end
            if end - start + 2 > room:
                stop = (
                    word_boundary(flags, start, start + room - 2)
                    if room - 2 >= _MIN_CHUNK_TOKENS
                    else start
                )
                if stop > start and not flags[stop] & WORD_START and room < row_length:
                    stop = start  # Only a word longer than a whole row is split.
            if stop > start:
                chunks.append((start, stop, example))
                room -= stop - start + 2
            if stop < end or len(chunks) - rows[-1] == slots:
                rows.append(len(chunks))
                room = row_length
            start = stop
    if rows[-1] < len(chunks):
        rows.append(len(chunks))
    cut, origins = np.empty((len(chunks), 1, 2), np.int64), np.empty(len(chunks), np.int64)
    for i, (start, stop, example) in enumerate(chunks):
        cut[i, 0, 0], cut[i, 0, 1], origins[i] = start, stop, example
    return cut, origins, np.array(rows)


@kernel
def exact_fit(by_length: Indices, histogram: Indices, slots: int) -> tuple[Indices, Indices]:
    """Packs longest first, but chooses a row's last two examples to fill it exactly."""
    row_length = longest = len(histogram) - 1
    bucket_ends = np.cumsum(histogram)
    order = np.empty_like(by_length)
    rows, room, done = [0], row_length, 0
    while done < len(order):
        while histogram[longest] == 0:
            longest -= 1
        best = 0
        for length in range(min(room, longest), 0, -1):
            if histogram[length]:
                gap = room - length
                closes = gap == 0 or gap > longest or histogram[gap] > (gap == length)
                if closes or best == 0:
                    best = length
                if closes or room == row_length:
                    break
        if best:
            order[done] = by_length[bucket_ends[best] - histogram[best]]
            histogram[best] -= 1
            room -= best
            done += 1
        if best == 0 or done == len(order) or done - rows[-1] == slots:
            rows.append(done)
            room = row_length
    return order, np.array(rows)
