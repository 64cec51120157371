"""Packing a shard's examples into rows, from their lengths alone."""

from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from ernie_jax.corpus import ragged
from ernie_jax.corpus.hashing import Indices, Keys, kernel, key_of, permutation, split
from ernie_jax.corpus.shard import UNIT_START, WORD_START, Shard
from ernie_jax.data.examples import Examples, Source
from ernie_jax.data.schema import example_slots
from ernie_jax.errors import UserError

# A gap too small for this many tokens stays padding.
_SHORTEST_CUT = 4


class Plan(NamedTuple):
    """Row `r` holds the examples from `rows[r]` up to `rows[r + 1]`.

    A planned span is (start, end, gap, skipped): from the place `gap` on, it is read from
    `skipped` tokens later in the shard.
    """

    examples: Examples
    keys: Keys  # Each example's source of random numbers.
    rows: Indices


def rows_for(tokens: int, row_length: int) -> int:
    """The rows that a pass gets. They have a little to spare, for cuts and gaps."""
    return -(-tokens // (row_length - 3))


def plan_once(source: Source, shard: Shard, row_length: int, key: int) -> Plan:
    """One pass, with every example exactly once."""
    examples, rows = _pack(source, _draw(source, shard, row_length, key, 0), shard, row_length)
    return Plan(examples, split(key, len(examples.spans)), rows)


def plan_rows(source: Source, shard: Shard, row_length: int, key: int, count: int) -> Plan:
    """Exactly `count` full rows, so that a step's rows are found without planning earlier ones.

    A further draw tops up a pass that falls short. What does not fit is dropped by whole rows at
    random, never by length or label.
    """
    draws: list[Examples] = []
    missing = count * row_length
    while missing > 0:
        draw = _draw(source, shard, row_length, key, len(draws))
        ends = np.cumsum(draw.lengths)
        enough = np.searchsorted(ends, missing) + 1
        draws.append(Examples(*(x[:enough] for x in draw)))
        missing -= ends[-1]
    examples, rows = _pack(source, Examples.join(draws), shard, row_length)
    if source.divisible:
        kept = np.arange(count)
    else:
        # The last row holds the scraps.
        kept = permutation(key_of(key, "rows"), max(count, len(rows) - 2))[:count]
    sizes = np.diff(rows)[kept]
    examples = examples.take(ragged.ranges(rows[kept], sizes))
    return Plan(examples, split(key, len(examples.spans)), ragged.offsets_of(sizes))


def _draw(source: Source, shard: Shard, row_length: int, key: int, number: int) -> Examples:
    examples = source.draw(shard, row_length, key_of(key, "draw", number))
    _check(examples, source, len(shard.tokens))
    examples = examples.take(permutation(key_of(key, "order", number), len(examples.spans)))
    examples = examples._replace(spans=_without_gaps(examples.spans))
    if not source.divisible:
        too_long = np.flatnonzero(examples.lengths > row_length)
        _trim(examples.spans, too_long, shard.flags, row_length, source.keep_junctions)
    return examples


def _without_gaps(spans: Indices) -> Indices:
    return np.concatenate([spans, np.zeros_like(spans)], -1)


def _check(examples: Examples, source: Source, tokens: int) -> None:
    """The compiled loops trust their spans, and a source may be a user's."""
    spans, classes = examples
    fault = None
    if spans.shape != (len(classes), source.parts, 2) or spans.dtype != np.int64:
        fault = f"int64 spans of the shape [examples, {source.parts}, 2], and a class for each"
    elif not len(spans):
        fault = "an example from every shard for which its `tokens` is above 0"
    elif spans.min() < 0 or spans.max() > tokens or (spans[..., 0] > spans[..., 1]).any():
        fault = "spans that lie within the shard's tokens"
    if fault:
        raise UserError(f"{type(source).__name__}.draw must give {fault}.")


def _pack(
    source: Source, examples: Examples, shard: Shard, row_length: int
) -> tuple[Examples, Indices]:
    slots = example_slots(row_length)
    if source.divisible:
        spans, origins, rows = _fill_by_cutting(examples.spans, shard.flags, row_length, slots)
        return Examples(_without_gaps(spans), examples.classes[origins]), rows
    lengths = examples.lengths
    by_length = np.argsort(lengths.astype(np.uint16), kind="stable")
    stock = np.bincount(lengths, minlength=row_length + 1)
    order, rows = _fill_by_fitting(by_length, stock, slots)
    return examples.take(order), rows


@register_jitable
def _cut(flags: NDArray[np.uint8], start: int, limit: int) -> int:
    """A place to end a span at or just before `limit`: between units if one is near."""
    for boundary, reach in ((UNIT_START, 4), (WORD_START, 32)):
        for end in range(limit, max(start, limit - reach), -1):
            if flags[end] & boundary:
                return end
    return limit


@kernel
def _trim(
    spans: Indices, too_long: Indices, flags: NDArray[np.uint8], row_length: int, keep_ends: bool
) -> None:
    """Shortens the longest parts first, whatever their order."""
    for example in too_long:
        parts = spans[example]
        cap, total = row_length, row_length + 1
        while total > row_length:
            cap, total = cap - 1, 1
            for part in range(len(parts)):
                size = parts[part, 1] - parts[part, 0]
                total += min(size, cap) + (size > 0)
        for part in range(len(parts)):
            start, end = parts[part, 0], parts[part, 1]
            if end - start <= cap:
                continue
            gap = _cut(flags, start, start + ((cap + 1) // 2 if keep_ends else cap))
            tail = end - (cap - (gap - start)) if keep_ends else end
            while tail < end and not flags[tail] & WORD_START:
                tail += 1
            parts[part, 1], parts[part, 2], parts[part, 3] = gap + end - tail, gap, tail - gap


@kernel
def _fill_by_cutting(
    spans: Indices, flags: NDArray[np.uint8], row_length: int, slots: int
) -> tuple[Indices, Indices, Indices]:
    """Lays examples end to end; one that overruns a row goes on in the next."""
    pieces = [(0, 0, 0)][:0]
    rows, room = [0], row_length
    for example in range(len(spans)):
        start, end = spans[example, 0, 0], spans[example, 0, 1]
        while start < end:
            stop = end
            if end - start + 2 > room:
                stop = _cut(flags, start, start + room - 2) if room - 2 >= _SHORTEST_CUT else start
                if stop > start and not flags[stop] & WORD_START and room < row_length:
                    stop = start  # Only a word longer than a whole row is split.
            if stop > start:
                pieces.append((start, stop, example))
                room -= stop - start + 2
            if stop < end or len(pieces) - rows[-1] == slots:
                rows.append(len(pieces))
                room = row_length
            start = stop
    if rows[-1] < len(pieces):
        rows.append(len(pieces))
    cut, origins = np.empty((len(pieces), 1, 2), np.int64), np.empty(len(pieces), np.int64)
    for i, (start, stop, example) in enumerate(pieces):
        cut[i, 0, 0], cut[i, 0, 1], origins[i] = start, stop, example
    return cut, origins, np.array(rows)


@kernel
def _fill_by_fitting(by_length: Indices, stock: Indices, slots: int) -> tuple[Indices, Indices]:
    """Longest first, except that a row's last two examples are chosen to close it exactly."""
    row_length = longest = len(stock) - 1
    shelf_ends = np.cumsum(stock)
    order = np.empty_like(by_length)
    rows, room, done = [0], row_length, 0
    while done < len(order):
        while stock[longest] == 0:
            longest -= 1
        best = 0
        for length in range(min(room, longest), 0, -1):
            if stock[length]:
                gap = room - length
                closes = gap == 0 or gap > longest or stock[gap] > (gap == length)
                if closes or best == 0:
                    best = length
                if closes or room == row_length:
                    break
        if best:
            order[done] = by_length[shelf_ends[best] - stock[best]]
            stock[best] -= 1
            room -= best
            done += 1
        if best == 0 or done == len(order) or done - rows[-1] == slots:
            rows.append(done)
            room = row_length
    return order, np.array(rows)
