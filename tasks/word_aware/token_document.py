"""Token-document relation: does the word also occur in its document outside this example?"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ernie_jax.corpus.hashing import kernel
from ernie_jax.corpus.shard import LEXICAL, WORD_START
from ernie_jax.corpus.store import Corpus
from ernie_jax.data.block import OUTSIDE, Block, Ints
from ernie_jax.data.examples import Passages, Source
from ernie_jax.data.objective import Objective
from ernie_jax.data.schema import UNSCORED


@dataclass(frozen=True, kw_only=True)
class TokenDocument(Objective):
    name = "token_document"
    level = "token"

    def classes(self, corpus: Corpus) -> Sequence[str]:
        return "only here", "also elsewhere"

    def source(self) -> Source:
        return Passages(halve=True)

    def missing(self, counts: Counter[str]) -> str | None:
        if not counts["divisible_tokens"]:
            return "no document has two sentences"
        return None if counts["recurring_words"] else "no word recurs within a document"

    def label(self, block: Block) -> Ints:
        labels = np.full_like(block.tokens, UNSCORED)
        _follow_uses(block.flags, block.next_use, labels)
        return labels


@kernel
def _follow_uses(flags: np.ndarray, next_use: Ints, labels: Ints) -> None:
    """A word occurs elsewhere if the ring of its uses leaves the example before it closes."""
    for row in range(len(flags)):
        # From the right, the next use has usually been settled already.
        for i in range(flags.shape[1] - 1, -1, -1):
            if flags[row, i] & LEXICAL and flags[row, i] & WORD_START:
                use = next_use[row, i]
                while use != OUTSIDE and use != i and labels[row, use] == UNSCORED:
                    use = next_use[row, use]
                labels[row, i] = use == OUTSIDE or labels[row, use] == 1
        for i in range(1, flags.shape[1]):
            if flags[row, i] & LEXICAL and not flags[row, i] & WORD_START:
                labels[row, i] = labels[row, i - 1]
