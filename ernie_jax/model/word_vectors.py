"""Initial embeddings, computed from token co-occurrence counts.

They are the leading singular vectors of the positive pointwise mutual information (Levy and
Goldberg, 2014). Seconds of counting give what gradient descent needs many occurrences of each token
to learn.
"""

import numpy as np
from scipy import sparse

from ernie_jax.model.config import EncoderConfig

SAMPLE_TOKENS = 4_000_000
_MAX_DIMENSIONS = 256  # A sample of this size cannot support more.
# Neighbours, weighted by distance, capture a token's syntax, and passages capture its topic.
_NEIGHBOUR_WEIGHTS = {1: 1.0, 2: 0.5}
_PASSAGE_LENGTH, _PASSAGE_WEIGHT = 256, 0.5
_SMOOTHING = 0.75  # An exponent on context frequencies, so that rare contexts do not dominate.


def word_vectors(text: np.ndarray, config: EncoderConfig) -> np.ndarray:
    """Returns a unit vector for each token, or zeros for a token that is not in `text`."""
    from sklearn.utils.extmath import randomized_svd  # Slow to import.

    def counts(tokens: np.ndarray, contexts: np.ndarray, columns: int) -> sparse.csr_array:
        ones = np.ones(len(tokens), np.float32)
        return sparse.csr_array((ones, (tokens, contexts)), (config.vocab_size, columns))

    passages = np.arange(len(text)) // _PASSAGE_LENGTH
    blocks = [_PASSAGE_WEIGHT * _positive_pmi(counts(text, passages, passages[-1] + 1))]
    for distance, weight in _NEIGHBOUR_WEIGHTS.items():
        pairs = counts(text[:-distance], text[distance:], config.vocab_size)
        blocks += [weight * _positive_pmi(side) for side in (pairs, pairs.T)]
    matrix = sparse.hstack(blocks, "csr")
    rank = min(config.width, _MAX_DIMENSIONS, config.vocab_size - 1)
    left, values, _ = randomized_svd(matrix, rank + 1, n_iter=2, random_state=0)
    vectors = (left * np.sqrt(values))[:, 1:]  # The first only reflects token frequency.
    is_seen = matrix.sum(1) > 0
    vectors = (vectors - vectors[is_seen].sum(0) / max(1, is_seen.sum())) * is_seen[:, None]
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.asarray(vectors / np.maximum(lengths, 1e-6), np.float32)


def _positive_pmi(counts: sparse.sparray) -> sparse.csr_array:
    cells = counts.tocoo()
    tokens, contexts = counts.sum(1), counts.sum(0) ** _SMOOTHING
    pmi = np.log(cells.data * contexts.sum() / (tokens[cells.row] * contexts[cells.col]))
    return sparse.csr_array((np.maximum(pmi, 0), (cells.row, cells.col)), counts.shape)
