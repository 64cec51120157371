"""Projecting word-level annotations onto tokens."""

import numpy as np
from numpy.typing import NDArray

from ernie_jax.corpus.annotate.entities import Entities
from ernie_jax.corpus.annotate.phrases import find_phrases
from ernie_jax.corpus.annotate.words import LOWER, UPPER, Mask, Words
from ernie_jax.corpus.hashing import Indices, Keys, kernel
from ernie_jax.corpus.shard import (
    CAPITALIZED,
    ENTITY,
    HAS_CASE,
    LEXICAL,
    PHRASE,
    UNIT_START,
    WORD_START,
)

# A line of capitals or a chain of phrases is not one name.
_MAX_UNIT_WORDS = 6
# In a script without spaces, a whole clause looks like one word, so it is masked in chunks.
_MAX_WORD_TOKENS, _TOKENS_PER_CHUNK = 16, 4


def token_flags(
    words: Words, entities: Entities, phrases: Keys, offsets: Indices, documents: Indices
) -> tuple[NDArray[np.uint8], NDArray[np.int32]]:
    """Returns a shard's `flags` and `next_use`, for tokens at these character `offsets`.

    `documents` holds each document's first token, then the end of the last.
    """
    entity, in_name = entities
    # An entity keeps its own boundaries, even where a phrase overlaps it.
    in_phrase = find_phrases(words, phrases) & ~entity & ~np.roll(entity, 1)
    flags = np.zeros(len(entity), np.uint8)
    for bit, is_set in (
        (LEXICAL, words.lexical),
        (HAS_CASE, (words.kinds == LOWER) | (words.kinds == UPPER)),
        (CAPITALIZED, words.kinds == UPPER),
        (ENTITY, entity),
        (PHRASE, in_phrase | np.roll(in_phrase, -1)),
    ):
        flags |= is_set * np.uint8(bit)
    flags, word_of = _token_flags(flags, in_name | in_phrase, words.starts, offsets)
    return flags, _link_uses(flags, words.types[word_of], documents)


@kernel
def _token_flags(
    word_flags: NDArray[np.uint8], continues: Mask, starts: Indices, offsets: Indices
) -> tuple[NDArray[np.uint8], Indices]:
    """Gives each token the flags of the word it starts in. A token across two words joins them."""
    flags, word_of = np.empty(len(offsets), np.uint8), np.empty(len(offsets), np.int64)
    word = in_unit = in_word = 0
    for i, offset in enumerate(offsets):
        while word + 1 < len(starts) and starts[word + 1] <= offset:
            word += 1
        flags[i], word_of[i] = word_flags[word], word
        if offset == starts[word] and (i == 0 or word != word_of[i - 1]):
            in_unit = in_unit + 1 if continues[word] and in_unit < _MAX_UNIT_WORDS else 1
            flags[i] |= WORD_START | (UNIT_START if in_unit == 1 else 0)
            in_word = 0
        elif in_word >= _MAX_WORD_TOKENS and in_word % _TOKENS_PER_CHUNK == 0:
            flags[i] |= UNIT_START
        in_word += 1
    return flags, word_of


@kernel
def _link_uses(flags: NDArray[np.uint8], types: Indices, documents: Indices) -> NDArray[np.int32]:
    next_use = np.zeros(len(flags), np.int32)
    latest = np.full(types.max() + 1 if len(types) else 0, -1)
    for document in range(len(documents) - 1):
        for i in range(documents[document], documents[document + 1]):
            if flags[i] & WORD_START and flags[i] & LEXICAL:
                previous, latest[types[i]] = latest[types[i]], i
                if previous >= documents[document]:
                    next_use[i] = previous + next_use[previous] - i
                    next_use[previous] = i - previous
    return next_use
