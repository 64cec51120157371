"""Planning a pass over a shard: drawing its examples, truncating them and packing them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ernie_jax.corpus import ragged
from ernie_jax.corpus.hashing import Indices, Keys, kernel, key_of, permutation, split
from ernie_jax.corpus.shard import WORD_START, Shard
from ernie_jax.data.examples import Examples, Source
from ernie_jax.data.packing import cut_to_fill, exact_fit, word_boundary
from ernie_jax.data.schema import example_slots
from ernie_jax.errors import UserError


class Plan(NamedTuple):
    """Row `r` holds the examples from `rows[r]` up to `rows[r + 1]`.

    A planned span is (start, end, gap, skipped): from the position `gap` on, it is read from
    `skipped` tokens later in the shard.
    """

    examples: Examples
    keys: Keys  # Each example's random key.
    rows: Indices


def rows_for(tokens: int, row_length: int) -> int:
    """Returns the number of rows in a pass, with a small margin for splits and padding."""
    return -(-tokens // (row_length - 3))


def plan_once(source: Source, shard: Shard, row_length: int, key: int) -> Plan:
    """Plans one pass that holds every example exactly once."""
    examples, rows = _pack(source, _draw(source, shard, row_length, key, 0), shard, row_length)
    return Plan(examples, split(key, len(examples.spans)), rows)


def plan_rows(source: Source, shard: Shard, row_length: int, key: int, count: int) -> Plan:
    """Plans exactly `count` rows, so a step's rows can be found without planning earlier ones.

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
        # The last row holds the leftovers, so it is dropped if possible.
        kept = permutation(key_of(key, "rows"), max(count, len(rows) - 2))[:count]
    sizes = np.diff(rows)[kept]
    examples = examples.take(ragged.ranges(rows[kept], sizes))
    return Plan(examples, split(key, len(examples.spans)), ragged.offsets_of(sizes))


def _draw(source: Source, shard: Shard, row_length: int, key: int, number: int) -> Examples:
    examples = source.draw(shard, row_length, key_of(key, "draw", number))
    _validate(examples, source, len(shard.tokens))
    examples = examples.take(permutation(key_of(key, "order", number), len(examples.spans)))
    examples = examples._replace(spans=_without_gaps(examples.spans))
    if not source.divisible:
        too_long = np.flatnonzero(examples.lengths > row_length)
        _truncate(examples.spans, too_long, shard.flags, row_length, source.keep_junctions)
    return examples


def _without_gaps(spans: Indices) -> Indices:
    return np.concatenate([spans, np.zeros_like(spans)], -1)


def _validate(examples: Examples, source: Source, tokens: int) -> None:
    """Checks a source's output: the kernels do not check bounds, and a user may have written it."""
    spans, classes = examples
    expected = None
    if spans.shape != (len(classes), source.parts, 2) or spans.dtype != np.int64:
        expected = f"int64 spans of the shape [examples, {source.parts}, 2], and a class for each"
    elif not len(spans):
        expected = "an example from every shard for which its `tokens` is above 0"
    elif spans.min() < 0 or spans.max() > tokens or (spans[..., 0] > spans[..., 1]).any():
        expected = "spans that lie within the shard's tokens"
    if expected:
        raise UserError(f"{type(source).__name__}.draw must give {expected}.")


def _pack(
    source: Source, examples: Examples, shard: Shard, row_length: int
) -> tuple[Examples, Indices]:
    slots = example_slots(row_length)
    if source.divisible:
        spans, origins, rows = cut_to_fill(examples.spans, shard.flags, row_length, slots)
        return Examples(_without_gaps(spans), examples.classes[origins]), rows
    lengths = examples.lengths
    by_length = np.argsort(lengths.astype(np.uint16), kind="stable")
    histogram = np.bincount(lengths, minlength=row_length + 1)
    order, rows = exact_fit(by_length, histogram, slots)
    return examples.take(order), rows


@kernel
def _truncate(
    spans: Indices, too_long: Indices, flags: NDArray[np.uint8], row_length: int, keep_ends: bool
) -> None:
    """Truncates examples to fit a row, shortening the longest parts first."""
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
            gap = word_boundary(flags, start, start + ((cap + 1) // 2 if keep_ends else cap))
            tail = end - (cap - (gap - start)) if keep_ends else end
            while tail < end and not flags[tail] & WORD_START:
                tail += 1
            parts[part, 1], parts[part, 2], parts[part, 3] = gap + end - tail, gap, tail - gap
