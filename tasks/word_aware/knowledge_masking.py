"""Knowledge masking: recover hidden words, phrases and named entities."""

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

_inlined = numba.njit(inline="always")  # A call for each unit would cost as much as hiding it.


@dataclass(frozen=True, kw_only=True)
class KnowledgeMasking(Objective):
    name = "knowledge_masking"
    level = "vocabulary"
    # The flags that a token must have to begin what is hidden whole.
    unit: ClassVar[int] = UNIT_START
    rate: float = MASKING_RATE
    mask_share: float = 0.8  # Of the hidden units. Half of the others become random pieces.
    candidates: int = 0  # For a sampled softmax over so many pieces. 0 is the whole vocabulary.
    # Whether an example whose budget fits none of its units still has one hidden, at times.
    mask_short: bool = True

    def __post_init__(self) -> None:
        if not 0 < self.rate < 1:
            raise UserError(f"{type(self).__name__}.rate must be between 0 and 1.")
        if not 0 <= self.mask_share <= 1:
            raise UserError(f"{type(self).__name__}.mask_share must be from 0 to 1.")
        require_at_least(0, {f"{type(self).__name__}.candidates": self.candidates})

    @property
    def fates(self) -> tuple[float, float]:
        """The shares of the hidden units that become [MASK], and random pieces. The rest stay."""
        return float(self.mask_share), (1 - self.mask_share) / 2

    def classes(self, corpus: Corpus) -> Sequence[str]:
        return corpus.vocabulary.pieces

    def missing(self, counts: Counter[str]) -> str | None:
        are_all_short = counts["unmaskable_documents"] == counts["documents"]
        # At any rate, a lone word leaves nothing to guess it from.
        are_lone = counts["words"] <= counts["documents"]
        if are_all_short and (are_lone if self.mask_short else self.rate <= MASKING_RATE):
            return f"every document is too short to hide a word in {self.rate:.0%} of it"
        return None

    def head(self, corpus: Corpus) -> Head:
        head = replace(super().head(corpus), share=self.rate)
        return replace(head, candidates=self.candidates * (self.candidates < head.classes))

    def label(self, block: Block) -> Ints:
        labels = np.full_like(block.tokens, UNSCORED)
        pieces = block.vocabulary.special["mask"], block.vocabulary.ordinary, *self.fates
        examples = block.starts, block.ends, block.keys
        slots = Head(self.name, self.level, 0, share=self.rate).slots(labels.shape[1])
        room = slots * self.mask_short
        _mask(block.tokens, labels, block.flags, examples, pieces, self.unit, self.rate, room)
        block.masked = True
        return labels


@dataclass(frozen=True, kw_only=True)
class TokenMasking(KnowledgeMasking):
    """BERT's objective, as a baseline: each piece is hidden alone."""

    name = "token_masking"
    unit = 0


@kernel
def _mask(
    tokens: Ints,
    labels: Ints,
    flags: np.ndarray,
    examples: tuple,
    pieces: tuple,
    unit: int,
    rate: float,
    room: int,
) -> None:
    """Examples that their budgets leave whole may fill a row up to `room` labels."""
    starts, ends, keys = examples
    units = np.empty(tokens.shape[1], np.int64)
    is_whole = np.empty(starts.shape[1], np.bool_)
    for row in range(len(tokens)):
        spare, text, scored, marks = room, tokens[row], labels[row], flags[row]
        for slot in range(starts.shape[1]):
            first, last, key = starts[row, slot], ends[row, slot], keys[row, slot]
            # Rounding down keeps the row within the head's slots. Counting [CLS] and [SEP]
            # makes up for it on average.
            budget, count = int(rate * (last - first)), _list(units, marks, first, last, unit)
            is_whole[slot] = count > 0
            while budget and count:
                draw = mix(key, np.uint64(count))
                pick = int(fraction(draw) * count)
                count -= 1
                start, units[pick] = units[pick], units[count]
                size = _size(marks, start, unit)
                if size <= budget:
                    budget, spare, is_whole[slot] = budget - size, spare - size, False
                    _hide(text, scored, start, size, draw, pieces)
        for slot in range(starts.shape[1]):
            if is_whole[slot]:
                count = _list(units, marks, starts[row, slot], ends[row, slot], unit)
                draw = mix(keys[row, slot], np.uint64(0))
                # Each unit has the chance `rate`, or an equal one if they are too many for that.
                pick = int(fraction(draw) * max(1 / rate, count))
                size = _size(marks, units[pick], unit) if pick < count else 0
                if 0 < size <= spare:
                    spare -= size
                    _hide(text, scored, units[pick], size, draw, pieces)


@_inlined
def _list(units: Indices, flags: np.ndarray, first: int, last: int, unit: int) -> int:
    """Fills `units` with their starts, and counts them."""
    count = 0
    for i in range(first, last):
        units[count] = i
        count += flags[i] & (unit | SPECIAL) == unit
    return count


@_inlined
def _size(flags: np.ndarray, start: int, unit: int) -> int:
    end = start + 1
    while flags[end] & unit != unit and not flags[end] & SPECIAL:
        end += 1
    return end - start


@_inlined
def _hide(tokens: Ints, labels: Ints, start: int, size: int, draw: Any, pieces: tuple) -> None:
    mask, ordinary, masked, replaced = pieces
    # One fate for the unit, or its kept pieces would give the others away.
    fate = fraction(mix(draw, np.uint64(0)))
    for i in range(start, start + size):
        labels[i] = tokens[i]
        if fate < masked:
            tokens[i] = mask
        elif fate < masked + replaced:
            choice = fraction(mix(draw, np.uint64(1 + i - start)))
            tokens[i] = ordinary[int(choice * len(ordinary))]
