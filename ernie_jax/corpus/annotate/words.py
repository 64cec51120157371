"""Splitting a long text into words, held as arrays."""

import re
import unicodedata
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ernie_jax.corpus import ragged
from ernie_jax.corpus.hashing import Indices, Keys, factorize, kernel, mix
from ernie_jax.io.text import HAN

Mask = NDArray[np.bool_]

# Character kinds. A word has the kind of its first character.
SPACE, SYMBOL, APOSTROPHE, ACCENT, CASELESS, LOWER, UPPER, HANZI = range(8)

_HAN_RUN = re.compile(f"[{HAN}]+")
# Han, Thai, Lao, Burmese, Khmer and kana.
_UNSPACED = re.compile(f"[{HAN}\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff]")
_NO_CUTS = np.empty(0, np.int64)
_NAME_TAGS = frozenset({"nr", "nrt", "nrfg", "ns", "nt"})


class Text:
    """A string and its code points. Lookup tables cover only the code points that occur."""

    def __init__(self, string: str) -> None:
        self.string = string
        self.codes = np.frombuffer(string.encode("utf-32-le"), np.uint32)
        self.alphabet = np.flatnonzero(_present(self.codes))

    def table(self, values: list[int], dtype: type) -> np.ndarray:
        """Builds a lookup table by code point, from one value for each of `self.characters`."""
        table: np.ndarray = np.zeros(self.alphabet.max(initial=0) + 1, dtype)
        table[self.alphabet] = values
        return table

    @cached_property
    def characters(self) -> list[str]:
        return [chr(code) for code in self.alphabet.tolist()]


@dataclass(frozen=True)
class Words:
    """Every word and punctuation mark of a text."""

    starts: Indices
    ends: Indices
    keys: Keys  # Equal for words that differ only in letter case.
    kinds: NDArray[np.uint8]
    chinese_names: Mask
    sentences: Indices  # The first word of each sentence, then the number of words.

    @cached_property
    def lexical(self) -> Mask:
        return self.kinds >= CASELESS

    @cached_property
    def opens_sentence(self) -> Mask:
        opens = np.zeros(len(self.starts) + 1, np.bool_)
        opens[self.sentences] = True
        return opens[:-1]

    @cached_property
    def types(self) -> Indices:
        """A dense integer id for each word, equal where `keys` are equal."""
        numbers: Indices = factorize(self.keys)[0]
        return numbers


def find_words(text: Text, sentence_starts: Indices, cuts: Indices = _NO_CUTS) -> Words:
    """Splits a text into words. In scripts without spaces, it also splits at the offsets `cuts`."""
    kinds = text.table([_kind(character) for character in text.characters], np.uint8)
    breaks = np.zeros(len(text.codes) + 1, np.bool_)
    names = np.zeros_like(breaks)
    breaks[sentence_starts] = True
    if (kinds == HANZI).any():
        starts, is_name = _chinese_words(text, kinds)
        breaks[starts], names[starts] = True, is_name
    if len(cuts):
        cuts = cuts[(cuts > 0) & (cuts < len(text.codes))]
        unspaced = text.table([bool(_UNSPACED.match(c)) for c in text.characters], np.bool_)
        breaks[cuts[unspaced[text.codes[cuts]] | unspaced[text.codes[cuts - 1]]]] = True
    starts, ends, keys = _scan(text.codes, kinds, _case_folding(text), breaks)
    sentences = np.searchsorted(starts, sentence_starts)
    return Words(starts, ends, keys, kinds[text.codes[starts]], names[starts], sentences)


def find_atoms(text: Text) -> tuple[Indices, Indices, Keys]:
    """Returns the starts, ends and keys of the atoms: the smallest spans that names are made of.

    Unlike words, atoms do not depend on context: "Ada's" contains "Ada", and 北京 is two atoms.
    """
    alone = [c in "'’" or _UNSPACED.match(c) for c in text.characters]
    kinds = [SYMBOL if a else _kind(c) for a, c in zip(alone, text.characters, strict=True)]
    return _scan_whole(text, kinds)


def keys_of(words: str) -> Keys:
    """Returns the keys of space-separated words, without segmenting Chinese ones further."""
    text = Text(words)
    return _scan_whole(text, [_kind(character) for character in text.characters])[2]


def _scan_whole(text: Text, kinds: list[int]) -> tuple[Indices, Indices, Keys]:
    breaks = np.zeros(len(text.codes) + 1, np.bool_)
    scanned: tuple[Indices, Indices, Keys]
    scanned = _scan(text.codes, text.table(kinds, np.uint8), _case_folding(text), breaks)
    return scanned


def _case_folding(text: Text) -> NDArray[np.uint32]:
    return text.table([ord(c.replace("’", "'").lower()[0]) for c in text.characters], np.uint32)


def _kind(character: str) -> int:
    if character.isspace():
        return SPACE
    if character in "'’":
        return APOSTROPHE
    if _HAN_RUN.match(character):
        return HANZI
    if character.isalnum():
        return LOWER if character.islower() else UPPER if character.istitle() else CASELESS
    return ACCENT if unicodedata.category(character).startswith("M") else SYMBOL


def _chinese_words(text: Text, kinds: NDArray[np.uint8]) -> tuple[Indices, Mask]:
    """Returns the offset of each Chinese word, and whether it is a name."""
    import rjieba  # Loads its dictionary, which most English text never needs.

    positions = np.flatnonzero(kinds[text.codes] == HANZI)
    apart = np.flatnonzero(np.diff(positions) > 1) + 1
    runs = np.insert(text.codes[positions], apart, ord(" ")).tobytes().decode("utf-32-le")
    # jieba's dictionary takes these traditional forms of "at" and "after" for surnames.
    runs = runs.replace("於", "于").replace("後", "后")
    tagged = [pair for pair in rjieba.tag(runs) if pair[0] != " "]
    starts = ragged.offsets_of([len(word) for word, _ in tagged])[:-1]
    return positions[starts], np.array([tag in _NAME_TAGS for _, tag in tagged], np.bool_)


@kernel
def _present(codes: NDArray[np.uint32]) -> Mask:
    present = np.zeros(0x110000, np.bool_)
    for code in codes:
        present[code] = True
    return present


@kernel
def _scan(
    codes: NDArray[np.uint32], kinds: NDArray[np.uint8], folded: NDArray[np.uint32], breaks: Mask
) -> tuple[Indices, Indices, Keys]:
    size = len(codes)
    starts, ends = np.empty(size, np.int64), np.empty(size, np.int64)
    keys = np.empty(size, np.uint64)
    count = i = 0
    while i < size:
        first, start, key = kinds[codes[i]], i, np.uint64(folded[codes[i]])
        i += 1
        if first == SPACE:
            continue
        while i < size and not breaks[i]:
            kind = kinds[codes[i]]
            if kind == APOSTROPHE and i + 1 < size and kinds[codes[i + 1]] in (LOWER, UPPER):
                kind = LOWER
            if not (
                CASELESS <= first <= UPPER
                and CASELESS <= kind <= UPPER
                or kind == ACCENT
                or first == kind == HANZI
            ):
                break
            key = key * np.uint64(0x9E3779B97F4A7C15) + np.uint64(folded[codes[i]])
            i += 1
        starts[count], ends[count], keys[count] = start, i, mix(key, np.uint64(i - start))
        count += 1
    return starts[:count], ends[:count], keys[:count]
