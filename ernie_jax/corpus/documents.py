"""The `Document` record, and language detection."""

import re
from typing import NamedTuple

from ernie_jax.io.text import HAN

LANGUAGES = ("English", "Chinese", "other Latin-script", "other")
ENGLISH, CHINESE, OTHER_LATIN, OTHER = range(4)

_HAN = re.compile(f"[{HAN}]")
_KANA = re.compile("[\u3040-\u30ff]")
_LATIN_WORD = re.compile("[a-z\xdf-\u024f]+")
_OTHER_WORD = re.compile(f"[^\\W\\d_a-z\xdf-\u024f{HAN}]+")
_ENGLISH_STOP_WORDS = frozenset(
    "the of and to that with for it his her this which from were you are not have be is".split()
)
_MIN_WORDS = 40


class Document(NamedTuple):
    """A text, or a row of a click log with the query as `title` and the result as `text`."""

    text: str
    title: str = ""
    clicked: bool = False
    by_line: bool = False  # Whether each line is one sentence.
    entities: tuple[int, ...] = ()  # Entity spans, as `spans.parse` returns them.


def language_of(text: str) -> int:
    """Returns the language as an index into `LANGUAGES`, judged from the start of the text."""
    opening = text[:500].lower()
    latin = _LATIN_WORD.findall(opening)
    if not opening.isascii():
        han, other = len(_HAN.findall(opening)), len(_OTHER_WORD.findall(opening))
        if han > len(latin) and han > other:
            return OTHER if 5 * len(_KANA.findall(opening)) > han else CHINESE
        if other > len(latin):
            return OTHER
    common = sum(map(_ENGLISH_STOP_WORDS.__contains__, latin))
    return ENGLISH if len(latin) < _MIN_WORDS or 25 * common >= len(latin) else OTHER_LATIN
