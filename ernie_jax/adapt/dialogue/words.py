"""Control words: detecting that one has been said, and choosing some for a test."""

import itertools
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

import rjieba
from nltk.stem.porter import PorterStemmer

from ernie_jax.corpus.hashing import key_of
from ernie_jax.errors import require
from ernie_jax.io.text import HAN, clean, unaccented

_CONTRACTION = re.compile(r"\b\w+n['’]t\b|(?<=\w)['’]\w+")
_UNIT = re.compile(f"[{HAN}]|\\d+|[^\\W\\d_{HAN}]+")
_RUN = re.compile(f"([{HAN}]+)|([^\\W\\d_{HAN}]+)")
_PLEASANTRIES = "bye goodbye hello hey hi ok okay thank thanks yes yeah yep nope sure great good"
_BEST_TERMS = 20

stem = lru_cache(2**16)(PorterStemmer().stem)


@lru_cache(2**17)
def normal(text: str) -> str:
    """Returns the text's stems, numbers and Chinese characters, each surrounded by spaces."""
    return f" {' '.join(map(stem, _UNIT.findall(unaccented(text).lower())))} "


def distinct(words: Iterable[str]) -> list[str]:
    by_stem = {}
    for word in map(clean, words):
        require(bool(normal(word).strip()), f"The control word {word!r} has no letters or digits.")
        by_stem[normal(word)] = word
    return list(by_stem.values())


def unsaid(words: Sequence[str], *texts: str) -> list[str]:
    return [word for word in words if not any(normal(word) in normal(text) for text in texts)]


class WordChooser:
    """Chooses a dialogue's most distinctive words, by TF-IDF."""

    def __init__(self, documents: Sequence[str]) -> None:
        from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, TfidfVectorizer

        self._stop_words = ENGLISH_STOP_WORDS | set(_PLEASANTRIES.split())
        require(any(map(self._terms, documents)), "The logs have no uncommon words to choose.")
        self._tfidf = TfidfVectorizer(analyzer=self._terms).fit(documents)
        self._vocab = self._tfidf.get_feature_names_out()

    def __call__(self, past: Sequence[str], future: Sequence[str], count: int) -> list[str] | None:
        """Takes `count` words round-robin from the future turns, or returns None if too few."""
        row = self._tfidf.transform([" ".join([*past, *future])])
        best = self._vocab[row.indices[(-row.data).argsort(kind="stable")[:_BEST_TERMS]]].tolist()
        by_turn = [[term for term in best if term in self._terms(turn)] for turn in future]
        round_robin = filter(None, itertools.chain.from_iterable(itertools.zip_longest(*by_turn)))
        chosen = unsaid(distinct(round_robin), *past)[:count]
        return sorted(chosen, key=key_of) if len(chosen) == count else None

    def _terms(self, text: str) -> list[str]:
        runs = _RUN.findall(_CONTRACTION.sub(" ", text.lower()))
        words = (word for han, other in runs for word in (rjieba.cut(han) if han else [other]))
        return [w for w in words if len(w) > 1 + w.isascii() and w not in self._stop_words]
