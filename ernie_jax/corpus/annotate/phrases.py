"""Phrases: two or three words that occur together far more often than chance would have it."""

import numpy as np

from ernie_jax.corpus.annotate.words import Mask, Words
from ernie_jax.corpus.hashing import Keys, factorize, mix

_FILTER_BITS = 22


def mine_phrases(words: Words, fewest: int, threshold: float) -> Keys:
    """The sorted keys of n-grams whose normalized pointwise mutual information is high.

    A three-word phrase is as strong as the weaker of its two splits.
    """
    total = max(2, int(words.lexical.sum()))
    counts = {1: np.bincount(words.types)[words.types]}
    phrases = []
    for size, (keys, whole) in _ngrams(words).items():
        numbers = factorize(keys)[0]
        counts[size] = np.bincount(numbers, whole)[numbers]
        at = np.flatnonzero(whole & (counts[size] >= fewest))
        apart = np.max(
            [counts[cut][at] * 1.0 * counts[size - cut][at + cut] for cut in range(1, size)], 0
        )
        together = counts[size][at] / total
        strength = np.log(together * total**2 / apart) / -np.log(together)
        phrases.append(keys[at[strength >= threshold]])
    return np.unique(np.concatenate(phrases))


def find_phrases(words: Words, phrases: Keys) -> Mask:
    """Which words continue a phrase that the word before them is part of."""
    continues = np.zeros(len(words.keys), np.bool_)
    # Most n-grams are no phrase; a table of hash prefixes spares them the search.
    shift = np.uint64(64 - _FILTER_BITS)
    possible = np.zeros(1 << _FILTER_BITS, np.bool_)
    possible[phrases >> shift] = True
    for size, (keys, whole) in _ngrams(words).items():
        at = np.flatnonzero(whole & possible[(keys >> shift).view(np.int64)])
        at = at[phrases.take(np.searchsorted(phrases, keys[at]), mode="clip") == keys[at]]
        for step in range(1, size):
            continues[at + step] = True
    return continues


def _ngrams(words: Words) -> dict[int, tuple[Keys, Mask]]:
    """By size: the n-gram starting at each word, and whether it is all words of one sentence."""
    linked = words.lexical[:-1] & words.lexical[1:] & ~words.opens_sentence[1:]
    pairs = mix(words.keys[:-1], words.keys[1:])
    return {2: (pairs, linked), 3: (mix(pairs[:-1], words.keys[2:]), linked[:-1] & linked[1:])}
