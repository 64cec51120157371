"""Knowledge masking: predict masked words, phrases and named entities."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numba
import numpy as np

from ernie_jax.corpus.hashing import Indices, fraction, kernel, mix
from ernie_jax.corpus.shard import UNIT_START
from ernie_jax.corpus.store import Corpus
from ernie_jax.corpus.store.counts import MASKING_RATE
from ernie_jax.data.block import SPECIAL, Block, Ints
from ernie_jax.data.objective import Objective
from ernie_jax.data.schema import UNSCORED, Head
from ernie_jax.errors import UserError, require_at_least

_inlined = numba.njit(inline="always")  # A call for each unit would cost as much as masking it.


@dataclass(frozen=True, kw_only=True)
class KnowledgeMasking(Objective):
    name = "knowledge_masking"
    level = "vocabulary"
    # The flag that marks the first token of a unit, which is masked as a whole.
    unit: ClassVar[int] = UNIT_START
    rate: float = MASKING_RATE
    mask_share: float = 0.8  # Of the masked units. Half of the others become random tokens.
    candidates: int = 0  # The size of a sampled softmax, or 0 for the whole vocabulary.
    # Whether an example too short for any unit to fit its budget may still have one masked.
    mask_short: bool = True

    def __post_init__(self) -> None:
        if not 0 < self.rate < 1:
            raise UserError(f"{type(self).__name__}.rate must be between 0 and 1.")
        if not 0 <= self.mask_share <= 1:
            raise UserError(f"{type(self).__name__}.mask_share must be from 0 to 1.")
        require_at_least(0, {f"{type(self).__name__}.candidates": self.candidates})

    @property
    def corruption_probs(self) -> tuple[float, float]:
        """The probabilities that a unit becomes [MASK] or random tokens; otherwise it is kept."""
        return float(self.mask_share), (1 - self.mask_share) / 2

    def classes(self, corpus: Corpus) -> Sequence[str]:
        return corpus.vocabulary.pieces

    def missing(self, counts: Counter[str]) -> str | None:
        are_all_short = counts["unmaskable_documents"] == counts["documents"]
        # Whatever the rate, a one-word document has no context to predict from.
        are_lone = counts["words"] <= counts["documents"]
        if are_all_short and (are_lone if self.mask_short else self.rate <= MASKING_RATE):
            return f"every document is too short to hide a word in {self.rate:.0%} of it"
        return None

    def head(self, corpus: Corpus) -> Head:
        head = replace(super().head(corpus), share=self.rate)
        return replace(head, candidates=self.candidates * (self.candidates < head.classes))

    def label(self, block: Block) -> Ints:
        labels = np.full_like(block.tokens, UNSCORED)
        policy = block.vocabulary.special["mask"], block.vocabulary.ordinary, *self.corruption_probs
        examples = block.starts, block.ends, block.keys
        slots = Head(self.name, self.level, 0, share=self.rate).slots(labels.shape[1])
        limit = slots * self.mask_short
        _mask(block.tokens, labels, block.flags, examples, policy, self.unit, self.rate, limit)
        block.masked = True
        return labels


@dataclass(frozen=True, kw_only=True)
class TokenMasking(KnowledgeMasking):
    """BERT's objective, as a baseline: each token is masked independently."""

    name = "token_masking"
    unit = 0


@kernel
def _mask(
    tokens: Ints,
    labels: Ints,
    flags: np.ndarray,
    examples: tuple,
    policy: tuple,
    unit: int,
    rate: float,
    limit: int,
) -> None:
    """Masks units in place. Short examples get one only while the row has under `limit` labels."""
    starts, ends, keys = examples
    units = np.empty(tokens.shape[1], np.int64)
    unmasked = np.empty(starts.shape[1], np.bool_)
    for row in range(len(tokens)):
        free, text, scored, bits = limit, tokens[row], labels[row], flags[row]
        for slot in range(starts.shape[1]):
            first, last, key = starts[row, slot], ends[row, slot], keys[row, slot]
            # Rounding down keeps the row within the head's slots. Counting [CLS] and [SEP]
            # makes up for it on average.
            budget, count = int(rate * (last - first)), _list_units(units, bits, first, last, unit)
            unmasked[slot] = count > 0
            while budget and count:
                draw = mix(key, np.uint64(count))
                pick = int(fraction(draw) * count)
                count -= 1
                start, units[pick] = units[pick], units[count]
                size = _unit_length(bits, start, unit)
                if size <= budget:
                    budget, free, unmasked[slot] = budget - size, free - size, False
                    _corrupt(text, scored, start, size, draw, policy)
        for slot in range(starts.shape[1]):
            if unmasked[slot]:
                count = _list_units(units, bits, starts[row, slot], ends[row, slot], unit)
                draw = mix(keys[row, slot], np.uint64(0))
                # Each unit has probability `rate`, or 1 / count if that is smaller.
                pick = int(fraction(draw) * max(1 / rate, count))
                size = _unit_length(bits, units[pick], unit) if pick < count else 0
                if 0 < size <= free:
                    free -= size
                    _corrupt(text, scored, units[pick], size, draw, policy)


@_inlined
def _list_units(units: Indices, flags: np.ndarray, first: int, last: int, unit: int) -> int:
    """Fills `units` with the start of each unit, and returns their number."""
    count = 0
    for i in range(first, last):
        units[count] = i
        count += flags[i] & (unit | SPECIAL) == unit
    return count


@_inlined
def _unit_length(flags: np.ndarray, start: int, unit: int) -> int:
    end = start + 1
    while flags[end] & unit != unit and not flags[end] & SPECIAL:
        end += 1
    return end - start


@_inlined
def _corrupt(tokens: Ints, labels: Ints, start: int, size: int, draw: Any, policy: tuple) -> None:
    mask_id, ordinary, mask_prob, random_prob = policy
    # The whole unit gets one action, or its kept tokens would reveal the others.
    action = fraction(mix(draw, np.uint64(0)))
    for i in range(start, start + size):
        labels[i] = tokens[i]
        if action < mask_prob:
            tokens[i] = mask_id
        elif action < mask_prob + random_prob:
            choice = fraction(mix(draw, np.uint64(1 + i - start)))
            tokens[i] = ordinary[int(choice * len(ordinary))]
