"""Discourse relation: which marker joined these two sentences?"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from ernie_jax.corpus.store import Corpus
from ernie_jax.data.examples import Source
from ernie_jax.data.objective import Objective
from ernie_jax.tasks.semantic_aware.mined_pairs import MinedPairs

_MIN_PAIRS = 10


@dataclass(frozen=True, kw_only=True)
class DiscourseRelation(Objective):
    name = "discourse_relation"
    level = "sentence"
    keep_junctions: bool = True  # See `Source`.

    def classes(self, corpus: Corpus) -> Sequence[str]:
        return list(corpus.manifest["markers"])

    def source(self) -> Source:
        return MinedPairs("discourse", keep_junctions=self.keep_junctions)

    def missing(self, counts: Counter[str]) -> str | None:
        if counts["marked_pairs"] < _MIN_PAIRS:
            return (
                f"fewer than {_MIN_PAIRS} sentences open with an English or Chinese "
                'discourse marker such as "However,"'
            )
        if counts["pairs_of_commonest_marker"] == counts["discourse_pairs"]:
            return "all its pairs of sentences have the same marker"
        return None
