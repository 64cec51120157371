"""IR relevance: was this result clicked for the query, only shown, or drawn at random?"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from ernie_jax.corpus.store import Corpus
from ernie_jax.data.examples import Source
from ernie_jax.data.objective import Objective
from ernie_jax.tasks.semantic_aware.mined_pairs import MinedPairs

_CLICK_CLASSES = "clicked", "shown but not clicked", "random"
_TITLE_CLASSES = "its own lead", "a close lead", "a random lead"


@dataclass(frozen=True, kw_only=True)
class IrRelevance(Objective):
    name = "ir_relevance"
    level = "sentence"

    def classes(self, corpus: Corpus) -> Sequence[str]:
        return _CLICK_CLASSES if corpus.manifest["click_log"] else _TITLE_CLASSES

    def source(self) -> Source:
        return MinedPairs("relevance")

    def missing(self, counts: Counter[str]) -> str | None:
        if not counts["relevance_pairs"]:
            return "it needs a click log (--clicks), or three titled documents that share words"
        for label, name in enumerate(_CLICK_CLASSES):
            if not counts[f"relevance_class_{label}"]:
                return f"its click log gives no result that is {name}"
        return None
