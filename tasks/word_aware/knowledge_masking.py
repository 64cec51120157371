"""Knowledge masking: recover hidden words, phrases and named entities."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from ernie_jax.corpus.counts import MASKING_RATE
from ernie_jax.corpus.hashing import fraction, kernel, mix
from ernie_jax.corpus.shard import UNIT_START
from ernie_jax.corpus.store import Corpus
from ernie_jax.data.block import SPECIAL, Block, Ints
from ernie_jax.data.objective import Objective
from ernie_jax.data.schema import UNSCORED, Head
from ernie_jax.errors import UserError, require_at_least


@dataclass(frozen=True, kw_only=True)
class KnowledgeMasking(Objective):
    name = "knowledge_masking"
    level = "vocabulary"
    # The flags that a token must have to begin what is hidden whole.
    unit: ClassVar[int] = UNIT_START
    rate: float = MASKING_RATE
    mask_share: float = 0.8  # Of the hidden units. Half of the others become random pieces.
    candidates: int = 0  # For a sampled softmax over so many pieces. 0 is the whole vocabulary.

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
        if self.rate <= MASKING_RATE and counts["unmaskable_documents"] == counts["documents"]:
            return f"every document is too short to hide a word in {self.rate:.0%} of it"
        return None

    def head(self, corpus: Corpus) -> Head:
        head = replace(super().head(corpus), share=self.rate)
        return replace(head, candidates=self.candidates * (self.candidates < head.classes))

    def label(self, block: Block) -> Ints:
        labels = np.full_like(block.tokens, UNSCORED)
        pieces = block.vocabulary.special["mask"], block.vocabulary.ordinary, *self.fates
        examples = block.starts, block.ends, block.keys
        _mask(block.tokens, labels, block.flags, examples, pieces, self.unit, self.rate)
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
) -> None:
    starts, ends, keys = examples
    mask, ordinary, masked, replaced = pieces
    units = np.empty(tokens.shape[1], np.int64)
    for row in range(len(tokens)):
        for slot in range(starts.shape[1]):
            first, last, key = starts[row, slot], ends[row, slot], keys[row, slot]
            # Rounding down keeps the row within the head's slots. Counting [CLS] and [SEP]
            # makes up for it on average.
            budget, count = int(rate * (last - first)), 0
            for i in range(first, last):
                units[count] = i
                count += flags[row, i] & (unit | SPECIAL) == unit
            while budget and count:
                draw = mix(key, np.uint64(count))
                pick = int(fraction(draw) * count)
                count -= 1
                start, units[pick] = units[pick], units[count]
                end = start + 1
                while flags[row, end] & unit != unit and not flags[row, end] & SPECIAL:
                    end += 1
                if end - start > budget:
                    continue
                budget -= end - start
                # One fate for the unit, or its kept pieces would give the others away.
                fate = fraction(mix(draw, np.uint64(0)))
                for i in range(start, end):
                    labels[row, i] = tokens[row, i]
                    if fate < masked:
                        tokens[row, i] = mask
                    elif fate < masked + replaced:
                        choice = fraction(mix(draw, np.uint64(1 + i - start)))
                        tokens[row, i] = ordinary[int(choice * len(ordinary))]
