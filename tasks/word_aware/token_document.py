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
        if not counts["recurring_words"] or counts["closed_sentences"] == counts["sentences"]:
            return "no word recurs in another sentence of its document"
        if counts["recurring_words"] == counts["words"]:
            return "every word recurs within its document"
        return None

    def label(self, block: Block) -> Ints:
        labels = np.empty_like(block.tokens)
        _label_recurring(block.flags, block.next_use, labels)
        return labels


@kernel
def _label_recurring(flags: np.ndarray, next_use: Ints, labels: Ints) -> None:
    """A word occurs elsewhere if the cycle of its occurrences leaves the example."""
    length = flags.shape[1]
    leaves = np.empty(length + 1, np.int32)
    for row in range(len(flags)):
        leaves[:], leaves[OUTSIDE] = 0, 1
        # Most links point right, so a few sweeps converge, with no branch to mispredict.
        changed = 1
        while changed:
            changed = 0
            for i in range(length - 1, -1, -1):
                next_leaves = leaves[next_use[row, i]]
                changed |= next_leaves ^ leaves[i]
                leaves[i] = next_leaves
        word = 0
        for i in range(length):
            word = max(word, i * (flags[row, i] & WORD_START != 0))
            scored = flags[row, i] & flags[row, word] & LEXICAL != 0
            labels[row, i] = UNSCORED + scored * (1 + leaves[word])
