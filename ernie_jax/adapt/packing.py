"""Windows into packed rows. Every window is used exactly once a pass."""

import bisect
import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ernie_jax.adapt.windows import Window
from ernie_jax.corpus import ragged
from ernie_jax.corpus.hashing import Indices
from ernie_jax.data.schema import UNSCORED, Batch, Targets

HEAD = "output"
_UNIT = 64  # Every attention kernel but the TPU's serves multiples of this.

Rows = Sequence[Sequence[int]]  # The windows in each.


class Shape(NamedTuple):
    rows: int
    length: int
    slots: int  # The most windows in a row.


class Placed(NamedTuple):
    """Where a batch's windows lie: among all its slots, and among all its positions."""

    batch: Batch
    windows: list[int]
    slots: Indices
    positions: Indices


def row_length(lengths: Sequence[int], platform: str = "") -> int:
    """The shortest that will do, since attention costs its square."""
    unit = 2 * _UNIT if platform == "tpu" else _UNIT
    return -(-max(lengths) // unit) * unit


def pack(lengths: Sequence[int], order: Iterable[int], length: int) -> list[list[int]]:
    """Each window in turn goes to the fullest row that has room for it."""
    rows: list[list[int]] = []
    by_room: dict[int, list[list[int]]] = {}
    rooms: list[int] = []  # The keys of `by_room`, in order.
    for window in order:
        at = bisect.bisect_left(rooms, lengths[window])
        if at == len(rooms):
            rows.append(row := [])
            room = length
        else:
            row = by_room[room := rooms[at]].pop()
            if not by_room[room]:
                del by_room[rooms.pop(at)]
        row.append(window)
        if (room := room - lengths[window]) not in by_room:
            bisect.insort(rooms, room)
        by_room.setdefault(room, []).append(row)
    return rows


def slots_for(rows: Rows) -> int:
    return -(-max(map(len, rows)) // 4) * 4


def place(windows: Sequence[Window], rows: Rows, shape: Shape, by_token: bool = False) -> Placed:
    """Labels come one a window, or one a token. The rows that `shape` has beyond are empty."""
    if not rows:
        some = place(windows, [[0]], shape, by_token)
        some.batch.segments[:], some.batch.targets[HEAD].labels[:] = 0, UNSCORED
        return Placed(some.batch, [], some.slots[:0], some.positions[:0])
    numbers = list(itertools.chain.from_iterable(rows))
    chosen, counts = [windows[n] for n in numbers], np.array([len(row) for row in rows])
    lengths = np.array([len(window.tokens) for window in chosen])
    row, slot = ragged.owners_of(counts), ragged.ranges(0 * counts, counts)
    before = ragged.offsets_of(lengths)[:-1]
    starts = before - before[np.arange(len(chosen)) - slot]
    slots, at = row * shape.slots + slot, ragged.ranges(row * shape.length + starts, lengths)

    def spread(values: np.ndarray, places: Indices, width: int, fill: int = 0) -> np.ndarray:
        dtype = np.float32 if values.dtype.kind == "f" else np.int32
        full = np.full((shape.rows * width, *values.shape[1:]), fill, dtype)
        full[places] = values
        return full.reshape(shape.rows, width, *values.shape[1:])

    positions = ragged.ranges(0 * lengths, lengths)
    by_position = (
        np.fromiter(itertools.chain.from_iterable(w.tokens for w in chosen), np.int32),
        positions,
        positions >= np.repeat([window.first_length for window in chosen], lengths),
        np.repeat(slot + 1, lengths),
    )
    tokens, positions, sentence_ids, segments = (spread(x, at, shape.length) for x in by_position)
    labels = [window.label for window in chosen]
    targets = Targets(
        spread(starts + [window.reads for window in chosen], slots, shape.slots),
        spread(np.concatenate(labels), at, shape.length, UNSCORED)
        if by_token
        else spread(np.array(labels), slots, shape.slots, UNSCORED),
    )
    index = np.arange(shape.rows, dtype=np.int32)
    batch = Batch(tokens, positions, sentence_ids, segments, 0 * index, index, {HEAD: targets})
    return Placed(batch, numbers, slots, at)
