"""Sentence distance: are two sentences adjacent, in the same document, or in different ones?"""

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
    """Draws pairs: in every class, a sentence that has a next one, then one that has a previous.

    So neither sentence alone reveals anything about the class.
    """

    @property
    def parts(self) -> int:
        return 2

    def tokens(self, counts: Counter[str]) -> int:
        return counts["anchor_tokens"] + 3 * counts["anchors"] // 2

    def draw(self, shard: Shard, row_length: int, key: int) -> Examples:
        anchors, documents = distance_anchors(shard)
        # Half of the sentences start a pair, so that a pass has as many tokens as the text.
        chosen = permutation(key, len(anchors))[::2]
        first, document = anchors[chosen], documents[chosen]

        start, in_document = shard.documents[document], np.bincount(documents)[document]

        # A cyclic offset among the document's anchors keeps the draw uniform. The three offsets
        # left out would give the previous sentence, the sentence itself and the next.
        around = (first - start + 1 + below(key_of(key, "far"), in_document - 3)) % in_document
        far = np.where(in_document > 3, start + around + 1, shard.documents[document + 1] - 1)

        # Anchors are sorted by group, and a document's are contiguous: skip those of this one.
        group, in_group = shard.groups[document], np.bincount(shard.groups[documents])
        pick = below(key_of(key, "other"), in_group[group] - in_document)
        pick += ragged.offsets_of(in_group)[group]
        foreign = anchors[pick + in_document * (pick >= chosen - (first - start))] + 1

        classes = below(key_of(key, "class"), np.full(len(first), 3))
        pairs = np.stack([first, np.choose(classes, [first + 1, far, foreign])], 1)
        return Examples(shard.sentences[np.stack([pairs, pairs + 1], -1)], classes)
