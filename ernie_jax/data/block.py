"""Packed rows of examples with their tokens' annotations, which objectives turn into labels."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ernie_jax.corpus.hashing import Indices, Keys, kernel
from ernie_jax.corpus.shard import UNIT_START, WORD_START, Shard
from ernie_jax.corpus.store.vocabulary import Vocabulary
from ernie_jax.data.schema import UNSCORED, example_slots
from ernie_jax.data.shard_plan import Plan

Ints = NDArray[np.int32]

SPECIAL = 128  # In `Block.flags`: [CLS], [SEP] or padding.
OUTSIDE = -1


@dataclass
class Block:
    vocabulary: Vocabulary
    # [row, position]
    tokens: Ints  # What the model will see. An objective may change it.
    flags: NDArray[np.uint8]  # The bits of `corpus.shard`, or SPECIAL.
    next_use: Ints  # The row position of the word's next occurrence, or OUTSIDE its example.
    positions: Ints
    sentence_ids: Ints
    segments: Ints
    # [row, example]
    starts: Ints
    ends: Ints  # Equal to `starts` in an unused slot.
    classes: Ints  # The source's class, or UNSCORED in an unused slot.
    keys: Keys
    original: Ints = field(init=False, repr=False)  # `tokens` before any objective changed them.
    # Whether an objective has already masked tokens.
    masked: bool = False

    @classmethod
    def empty(cls, vocabulary: Vocabulary, rows: int, length: int) -> "Block":
        token_shape, example_shape = (rows, length), (rows, example_slots(length))
        return cls(
            vocabulary,
            tokens=np.full(token_shape, vocabulary.special["pad"], np.int32),
            flags=np.full(token_shape, SPECIAL, np.uint8),
            next_use=np.zeros(token_shape, np.int32),
            positions=np.zeros(token_shape, np.int32),
            sentence_ids=np.zeros(token_shape, np.int32),
            segments=np.zeros(token_shape, np.int32),
            starts=np.zeros(example_shape, np.int32),
            ends=np.zeros(example_shape, np.int32),
            classes=np.full(example_shape, UNSCORED, np.int32),
            keys=np.zeros(example_shape, np.uint64),
        )

    def fill(self, rows: Indices, shard: Shard, plan: Plan, planned: Indices) -> None:
        """Writes the plan's rows numbered `planned` into this block's `rows`."""
        special = self.vocabulary.special
        arrays = shard.tokens, shard.flags, shard.next_use
        _warm_cache(arrays, plan.examples.spans, plan.rows, planned)
        _fill(
            (self.tokens, self.flags, self.next_use, self.positions, self.sentence_ids),
            (self.segments, self.starts, self.ends, self.classes, self.keys),
            arrays,
            (plan.examples.spans, plan.examples.classes, plan.keys, plan.rows),
            (rows, planned, special["cls"], special["sep"]),
        )


@kernel
def _warm_cache(arrays: tuple, spans: Indices, plan_rows: Indices, planned: Indices) -> int:
    """Reads a few tokens of every part, so that CPU cache misses overlap instead of queueing."""
    tokens, flags, next_use = arrays
    total = 0
    for row in planned:
        for example in range(plan_rows[row], plan_rows[row + 1]):
            for part in range(spans.shape[1]):
                start, end = spans[example, part, 0], spans[example, part, 1]
                for i in (max(0, end - 1), (start + end - 1) // 2, min(start, end - 1)):
                    total += tokens[i] + flags[i] + next_use[i]
    return total


@kernel
def _fill(by_token: tuple, by_example: tuple, shard: tuple, plan: tuple, request: tuple) -> None:
    tokens, flags, next_use, positions, sentence_ids = by_token
    segments, starts, ends, classes, keys = by_example
    shard_tokens, shard_flags, shard_next_use = shard
    spans, plan_classes, plan_keys, plan_rows = plan
    rows, planned, cls, sep = request
    for n, row in enumerate(rows):
        at = 0
        for slot, example in enumerate(range(plan_rows[planned[n]], plan_rows[planned[n] + 1])):
            first = at
            tokens[row, at] = cls
            at += 1
            for part in range(spans.shape[1]):
                start = spans[example, part, 0]
                size = spans[example, part, 1] - start
                if size == 0:
                    break
                gap, skipped = spans[example, part, 2], spans[example, part, 3]
                # Unsigned indices need no wraparound check, so these loops vectorize.
                for i in range(size):
                    dst = np.uint64(at + i)
                    src = np.uint64(start + i + skipped * (start + i >= gap))
                    tokens[row, dst], flags[row, dst] = shard_tokens[src], shard_flags[src]
                    sentence_ids[row, dst], next_use[row, dst] = part, OUTSIDE
                offset = first + 1
                for other in range(spans.shape[1]):
                    low, high = spans[example, other, 0], spans[example, other, 1]
                    other_gap, other_skipped = spans[example, other, 2], spans[example, other, 3]
                    for i in range(size):
                        dst, index = np.uint64(at + i), start + i + skipped * (start + i >= gap)
                        use = index + shard_next_use[np.uint64(index)]
                        is_kept = (use < other_gap) | (use >= other_gap + other_skipped)
                        use -= other_skipped * (use >= other_gap)
                        inside = is_kept & (low <= use) & (use < high)
                        next_use[row, dst] = offset + use - low if inside else next_use[row, dst]
                    offset += high - low + 1
                flags[row, at] |= WORD_START | UNIT_START
                at += size + 1
                tokens[row, at - 1], sentence_ids[row, at - 1] = sep, part
            for i in range(at - first):
                dst = np.uint64(first + i)
                positions[row, dst], segments[row, dst] = i, slot + 1
            starts[row, slot], ends[row, slot] = first, at
            classes[row, slot], keys[row, slot] = plan_classes[example], plan_keys[example]
