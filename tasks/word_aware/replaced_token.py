"""Replaced-token detection, ELECTRA's objective: find the tokens that a generator replaced."""

from dataclasses import dataclass, replace

from ernie_jax.corpus.store import Corpus
from ernie_jax.data.schema import DETECTOR, Head
from ernie_jax.tasks.word_aware.knowledge_masking import TokenMasking


@dataclass(frozen=True, kw_only=True)
class ReplacedToken(TokenMasking):
    """Labels the generator's targets; its samples determine the discriminator's labels."""

    name = "replaced_token"
    mask_share: float = 0.85
    weight: float = 50.0  # The weight of the discriminator's loss; the generator's is 1.

    @property
    def corruption_probs(self) -> tuple[float, float]:
        return float(self.mask_share), 0.0

    def head(self, corpus: Corpus) -> Head:
        return replace(super().head(corpus), level=DETECTOR)
