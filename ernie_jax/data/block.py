"""Rows of examples with all that the corpus knows of their tokens, for objectives to label."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ernie_jax.corpus.hashing import Indices, Keys, kernel
from ernie_jax.corpus.shard import UNIT_START, WORD_START, Shard
from ernie_jax.corpus.vocabulary import Vocabulary
from ernie_jax.data.packing import Plan
from ernie_jax.data.schema import UNSCORED, example_slots

Ints = NDArray[np.int32]

SPECIAL = 128  # In `Block.flags`: [CLS], [SEP] or padding.
OUTSIDE = -1


@dataclass
class Block:
    vocabulary: Vocabulary
    # [row, position]
    tokens: Ints  # What the model will see. An objective may change it.
    flags: NDArray[np.uint8]  # The bits of `corpus.shard`, or SPECIAL.
    next_use: Ints  # Where in the row the ring of a word's uses goes on, or OUTSIDE its example.
    positions: Ints
    sentence_ids: Ints
    segments: Ints
    # [row, example]
    starts: Ints
    ends: Ints  # Equal to `starts` in an unused slot.
    classes: Ints  # The source's class, or UNSCORED in an unused slot.
    keys: Keys
    # Whether an objective has hidden tokens.
    masked: bool = False

    @classmethod
    def empty(cls, vocabulary: Vocabulary, rows: int, length: int) -> "Block":
        wide, narrow = (rows, length), (rows, example_slots(length))
        return cls(
            vocabulary,
            tokens=np.full(wide, vocabulary.special["pad"], np.int32),
            flags=np.full(wide, SPECIAL, np.uint8),
            next_use=np.zeros(wide, np.int32),
            positions=np.zeros(wide, np.int32),
            sentence_ids=np.zeros(wide, np.int32),
            segments=np.zeros(wide, np.int32),
            starts=np.zeros(narrow, np.int32),
            ends=np.zeros(narrow, np.int32),
            classes=np.full(narrow, UNSCORED, np.int32),
            keys=np.zeros(narrow, np.uint64),
        )

    def fill(self, rows: Indices, shard: Shard, plan: Plan, planned: Indices) -> None:
        """Writes the plan's rows `planned` into this block's `rows`."""
        special = self.vocabulary.special
        _fill(
            (self.tokens, self.flags, self.next_use, self.positions, self.sentence_ids),
            (self.segments, self.starts, self.ends, self.classes, self.keys),
            (shard.tokens, shard.flags, shard.next_use),
            (plan.examples.spans, plan.examples.classes, plan.keys, plan.rows),
            (rows, planned, special["cls"], special["sep"]),
        )


@kernel
def _fill(by_token: tuple, by_example: tuple, shard: tuple, plan: tuple, what: tuple) -> None:
    tokens, flags, next_use, positions, sentence_ids = by_token
    segments, starts, ends, classes, keys = by_example
    shard_tokens, shard_flags, shard_next_use = shard
    spans, plan_classes, plan_keys, plan_rows = plan
    rows, planned, cls, sep = what
    for n, row in enumerate(rows):
        at = 0
        for slot, example in enumerate(range(plan_rows[planned[n]], plan_rows[planned[n] + 1])):
            first, parts = at, spans[example]
            tokens[row, at] = cls
            at += 1
            for part in range(len(parts)):
                start, end = parts[part, 0], parts[part, 1]
                if start == end:
                    break
                for i in range(start, end):
                    tokens[row, at], flags[row, at] = shard_tokens[i], shard_flags[i]
                    sentence_ids[row, at], next_use[row, at] = part, OUTSIDE
                    use, opening = i + shard_next_use[i], first + 1
                    for other in range(len(parts)):
                        if parts[other, 0] <= use < parts[other, 1]:
                            next_use[row, at] = opening + use - parts[other, 0]
                        opening += parts[other, 1] - parts[other, 0] + 1
                    at += 1
                flags[row, at - (end - start)] |= WORD_START | UNIT_START
                tokens[row, at], sentence_ids[row, at] = sep, part
                at += 1
            for i in range(first, at):
                positions[row, i], segments[row, i] = i - first, slot + 1
            starts[row, slot], ends[row, slot] = first, at
            classes[row, slot], keys[row, slot] = plan_classes[example], plan_keys[example]
