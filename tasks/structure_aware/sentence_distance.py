"""Sentence distance: are two sentences adjacent, in one document, or from two?"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ernie_jax.corpus import ragged
from ernie_jax.corpus.hashing import below, key_of, permutation
from ernie_jax.corpus.shard import Shard
from ernie_jax.corpus.store import Corpus
from ernie_jax.corpus.store.counts import distance_anchors
from ernie_jax.data.examples import Examples, Source
from ernie_jax.data.objective import Objective


@dataclass(frozen=True, kw_only=True)
class SentenceDistance(Objective):
    name = "sentence_distance"
    level = "sentence"
    keep_junctions: bool = True  # See `Source`.

    def classes(self, corpus: Corpus) -> Sequence[str]:
        return "adjacent", "same document", "different documents"

    def source(self) -> Source:
        return SentencePairs(keep_junctions=self.keep_junctions)

    def missing(self, counts: Counter[str]) -> str | None:
        if not counts["anchors"]:
            return "it needs two documents of one language with three sentences each"
        return None


@dataclass(frozen=True)
class SentencePairs(Source):
    """In every class, the first sentence is any that has a next, and the second any such next.

    So neither sentence alone says anything about the class.
    """

    @property
    def parts(self) -> int:
        return 2

    def tokens(self, counts: Counter[str]) -> int:
        return counts["anchor_tokens"] + 3 * counts["anchors"] // 2

    def draw(self, shard: Shard, row_length: int, key: int) -> Examples:
        anchors, documents = distance_anchors(shard)
        # Half of the sentences open a pair, so that a pass is as long as the text.
        chosen = permutation(key, len(anchors))[::2]
        first, document = anchors[chosen], documents[chosen]

        start, own = shard.documents[document], np.bincount(documents)[document]

        # Stepping round the document's anchors keeps the draw uniform. The three steps left out
        # would give the sentence before, the sentence itself and the next.
        around = (first - start + 1 + below(key_of(key, "far"), own - 3)) % own
        far = np.where(own > 3, start + around + 1, shard.documents[document + 1] - 1)

        # Anchors lie group by group, and a document's are together: skip over its own.
        group, in_group = shard.groups[document], np.bincount(shard.groups[documents])
        pick = below(key_of(key, "other"), in_group[group] - own)
        pick += ragged.offsets_of(in_group)[group]
        foreign = anchors[pick + own * (pick >= chosen - (first - start))] + 1

        classes = below(key_of(key, "class"), np.full(len(first), 3))
        pairs = np.stack([first, np.choose(classes, [first + 1, far, foreign])], 1)
        return Examples(shard.sentences[np.stack([pairs, pairs + 1], -1)], classes)
