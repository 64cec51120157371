"""Mining phrases: two or three words that co-occur far more often than independent words would."""

import numpy as np

from ernie_jax.corpus.annotate.words import Mask, Words
from ernie_jax.corpus.hashing import Keys, factorize, mix

_FILTER_BITS = 22


def mine_phrases(words: Words, fewest: int, threshold: float) -> Keys:
    """Returns the sorted keys of n-grams with high normalized pointwise mutual information.

    A three-word phrase is as strong as the weaker of its two splits.
    """
    total = max(2, int(words.lexical.sum()))
    counts = {1: np.bincount(words.types)[words.types]}
    phrases = []
    for size, (keys, valid) in _ngrams(words).items():
        ids = factorize(keys)[0]
        counts[size] = np.bincount(ids, valid)[ids]
        at = np.flatnonzero(valid & (counts[size] >= fewest))
        apart = np.max(
            [counts[cut][at] * 1.0 * counts[size - cut][at + cut] for cut in range(1, size)], 0
        )
        together = counts[size][at] / total
        npmi = np.log(together * total**2 / apart) / -np.log(together)
        phrases.append(keys[at[npmi >= threshold]])
    return np.unique(np.concatenate(phrases))


def find_phrases(words: Words, phrases: Keys) -> Mask:
    """Returns which words continue a phrase that the previous word is part of."""
    continues = np.zeros(len(words.keys), np.bool_)
    # Most n-grams are not phrases, and a table of hash prefixes rejects them without a search.
    shift = np.uint64(64 - _FILTER_BITS)
    possible = np.zeros(1 << _FILTER_BITS, np.bool_)
    possible[phrases >> shift] = True
    for size, (keys, valid) in _ngrams(words).items():
        at = np.flatnonzero(valid & possible[(keys >> shift).view(np.int64)])
        at = at[phrases.take(np.searchsorted(phrases, keys[at]), mode="clip") == keys[at]]
        for step in range(1, size):
            continues[at + step] = True
    return continues


def _ngrams(words: Words) -> dict[int, tuple[Keys, Mask]]:
    """Returns each size's n-gram keys, and which n-grams are all words of a single sentence."""
    linked = words.lexical[:-1] & words.lexical[1:] & ~words.opens_sentence[1:]
    pairs = mix(words.keys[:-1], words.keys[1:])
    return {2: (pairs, linked), 3: (mix(pairs[:-1], words.keys[2:]), linked[:-1] & linked[1:])}
