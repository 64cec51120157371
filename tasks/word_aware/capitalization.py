"""Capitalization prediction: did the word begin with a capital in the source?"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ernie_jax.corpus.shard import CAPITALIZED, HAS_CASE
from ernie_jax.corpus.store import Corpus
from ernie_jax.data.block import Block, Ints
from ernie_jax.data.objective import Objective
from ernie_jax.data.schema import UNSCORED
from ernie_jax.tasks.word_aware.knowledge_masking import KnowledgeMasking

# With fewer words in the rarer case, the model could only learn to predict the majority class.
_MIN_WORDS, _MIN_SHARE = 20, 0.01


@dataclass(frozen=True, kw_only=True)
class Capitalization(Objective):
    name = "capitalization"
    level = "token"

    def classes(self, corpus: Corpus) -> Sequence[str]:
        return "lower case", "capitalized"

    def missing(self, counts: Counter[str]) -> str | None:
        if 10 * counts["cased_words"] < max(1, counts["words"]):
            return "under a tenth of its words are in a script with capitals"
        rarer = min(
            counts["capitalized_words"], counts["cased_words"] - counts["capitalized_words"]
        )
        if rarer < max(_MIN_WORDS, _MIN_SHARE * counts["cased_words"]):
            return f"its words are all in one case{f' but for {rarer:,}' if rarer else ''}"
        return None

    def label(self, block: Block) -> Ints:
        scored = block.flags & HAS_CASE > 0
        if block.vocabulary.cased:
            # Cased tokens reveal the answer, so only masked words are scored.
            if not block.masked:
                KnowledgeMasking().label(block)
            scored &= block.tokens == block.vocabulary.special["mask"]
        # Arithmetic on bytes is several times faster than `np.where`.
        labels = UNSCORED + scored * (1 + (block.flags & CAPITALIZED > 0).view(np.int8))
        return labels.astype(np.int32)
