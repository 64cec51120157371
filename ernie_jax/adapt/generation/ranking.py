"""CoNT's oracle score, and the losses that train a similarity to agree with it."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from ernie_jax.adapt.generation.cache import Texts

ABSENT = -1.0  # The score of an empty candidate slot.
_COPY, _TIE = 0.99, 0.01
ByCandidate = Float[Array, "rows count"]


def oracle(references: Texts, candidates: Texts) -> ByCandidate:
    """Returns each candidate's bigram precision, multiplied by BLEU's brevity penalty."""
    same = candidates.tokens[..., :, None] == references.tokens[..., None, :]
    matches = same[..., :-1, :-1] & same[..., 1:, 1:] & references.real[..., None, 1:]
    matched = (matches.any(-1) & candidates.real[..., 1:]).sum(-1)
    lengths = jnp.maximum(candidates.lengths, 2)
    return matched / (lengths - 1) * jnp.minimum(1, jnp.exp(1 - references.lengths / lengths))


def best(references: Texts, pool: Texts, count: int) -> tuple[Texts, ByCandidate]:
    """Returns the reference and then the best candidates. Copies and one-token texts are absent."""
    scores = oracle(references, pool)
    scores = jnp.where((scores >= _COPY) | (pool.lengths < 2), ABSENT, scores)
    scores = jnp.concatenate([jnp.ones((len(scores), 1)), scores], 1)
    scores, order = jax.lax.top_k(scores, min(count, scores.shape[1]))
    rows = jnp.arange(len(order))[:, None]
    texts = jax.tree.map(lambda *parts: jnp.concatenate(parts, 1)[rows, order], references, pool)
    return texts, jnp.where(references.lengths > 0, scores, ABSENT)


def pairs(scores: ByCandidate) -> list[Bool[Array, "rows pairs"]]:
    """Returns, for each gap in rank from 1, a mask of the pairs that the oracle tells apart."""
    return [
        (scores[:, :-gap] - scores[:, gap:] > _TIE) & (scores[:, gap:] != ABSENT)
        for gap in range(1, scores.shape[1])
    ]


def n_pairs(
    cosines: ByCandidate, scores: ByCandidate, counts: Sequence[Array], margin: float
) -> Array:
    """Sums the mean hinge loss of each gap. `counts` are the global batch's numbers of pairs."""
    total = jnp.zeros(())
    for gap, (counted, count) in enumerate(zip(pairs(scores), counts, strict=True), 1):
        hinges = jax.nn.relu(cosines[:, gap:] - cosines[:, :-gap] + margin * gap)
        total += jnp.where(counted, hinges, 0).sum() / jnp.maximum(1, count)
    return total


def info_nce(cosines: ByCandidate, scores: ByCandidate, temperature: float) -> Array:
    """Returns the InfoNCE loss of the reference against the other candidates, summed over rows."""
    log_probs = jax.nn.log_softmax(jnp.where(scores == ABSENT, -1e9, cosines / temperature))
    return -jnp.where(scores[:, 0] == ABSENT, 0, log_probs[:, 0]).sum()
