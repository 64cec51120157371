"""Laying what we know of words over the tokenizer's pieces."""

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
_MOST_WORDS_IN_UNIT = 6
# In a script without spaces, a whole clause looks like one word. It is masked in stretches.
_MOST_PIECES_IN_WORD, _PIECES_IN_STRETCH = 16, 4


def mark_pieces(
    words: Words, entities: Entities, phrases: Keys, places: Indices, documents: Indices
) -> tuple[NDArray[np.uint8], NDArray[np.int32]]:
    """A shard's `flags` and `next_use`, for pieces that start at the characters `places`.

    `documents` holds each document's first piece, then the end of the last.
    """
    entity, in_name = entities
    # A name keeps its own bounds, whatever phrase runs into it.
    in_phrase = find_phrases(words, phrases) & ~entity & ~np.roll(entity, 1)
    flags = np.zeros(len(entity), np.uint8)
    for bit, holds in (
        (LEXICAL, words.lexical),
        (HAS_CASE, (words.kinds == LOWER) | (words.kinds == UPPER)),
        (CAPITALIZED, words.kinds == UPPER),
        (ENTITY, entity),
        (PHRASE, in_phrase | np.roll(in_phrase, -1)),
    ):
        flags |= holds * np.uint8(bit)
    flags, word_of = _spread(flags, in_name | in_phrase, words.starts, places)
    return flags, _link_uses(flags, words.types[word_of], documents)


@kernel
def _spread(
    word_flags: NDArray[np.uint8], continues: Mask, starts: Indices, places: Indices
) -> tuple[NDArray[np.uint8], Indices]:
    """Each piece takes the flags of the word it starts in. One that spans two words joins them."""
    flags, word_of = np.empty(len(places), np.uint8), np.empty(len(places), np.int64)
    word = in_unit = in_word = 0
    for i, place in enumerate(places):
        while word + 1 < len(starts) and starts[word + 1] <= place:
            word += 1
        flags[i], word_of[i] = word_flags[word], word
        if place == starts[word] and (i == 0 or word != word_of[i - 1]):
            in_unit = in_unit + 1 if continues[word] and in_unit < _MOST_WORDS_IN_UNIT else 1
            flags[i] |= WORD_START | (UNIT_START if in_unit == 1 else 0)
            in_word = 0
        elif in_word >= _MOST_PIECES_IN_WORD and in_word % _PIECES_IN_STRETCH == 0:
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
                before, latest[types[i]] = latest[types[i]], i
                if before >= documents[document]:
                    next_use[i] = before + next_use[before] - i
                    next_use[before] = i - before
    return next_use
