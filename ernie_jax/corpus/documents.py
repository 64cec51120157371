"""A document, its clean form and its language."""

import re
import unicodedata
from typing import NamedTuple

LANGUAGES = ("English", "Chinese", "other Latin-script", "other")
ENGLISH, CHINESE, OTHER_LATIN, OTHER = range(4)

HAN = "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0002fa1f"
# The zero-width joiners are not here: they change the spelling of Persian words and emoji.
INVISIBLE = "\x00-\x08\x0e-\x1f\x7f-\x84\x86-\x9f\xad\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff"

_INVISIBLE = re.compile(f"[{INVISIBLE}]+")
# A terminal's colours and cursor moves, its titles and links, and its character sets.
_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[()][0-B])")
# The white space beyond ASCII's, and the invisible characters that `clean` keeps.
_UNSEEN = re.compile(
    "[\x85\u1680\u2000-\u200d\u2028-\u202f\u205f-\u206f\u3000\u034f\u061c\u180e\ufe00-\ufe0f]"
)
_HAN = re.compile(f"[{HAN}]")
_KANA = re.compile("[\u3040-\u30ff]")
_LATIN_WORD = re.compile("[a-z\xdf-\u024f]+")
_OTHER_WORD = re.compile(f"[^\\W\\d_a-z\xdf-\u024f{HAN}]+")
_ONLY_ENGLISH = frozenset(
    "the of and to that with for it his her this which from were you are not have be is".split()
)
_WORDS_TO_TELL = 40


class Document(NamedTuple):
    """A text, or a row of a click log with the query as `title` and the result as `text`."""

    text: str
    title: str = ""
    clicked: bool = False
    by_line: bool = False  # Whether its lines are its sentences.
    entities: tuple[int, ...] = ()  # As `spans.parse` gives them.


def clean(text: str) -> str:
    """The same text however it was saved."""
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    if "\x1b" in text:
        text = _ESCAPES.sub("", text)
    return unicodedata.normalize("NFC", _INVISIBLE.sub("", text.replace("\xa0", " "))).strip()


def identity(text: str) -> bytes:
    """What a clean text shares with its copies: its words, in any spacing and letter case.

    Nothing stands between the words, since a wrapped line of Chinese may break anywhere.
    """
    if not text.isascii():
        text = _UNSEEN.sub("", text)
    return text.casefold().encode().translate(None, b" \t\n\v\f")


def unaccented(text: str) -> str:
    return "".join(c for c in unicodedata.normalize("NFD", text) if unicodedata.category(c) != "Mn")


def language_of(text: str) -> int:
    """An index into LANGUAGES, judged from the text's opening."""
    opening = text[:500].lower()
    latin = _LATIN_WORD.findall(opening)
    if not opening.isascii():
        han, other = len(_HAN.findall(opening)), len(_OTHER_WORD.findall(opening))
        if han > len(latin) and han > other:
            return OTHER if 5 * len(_KANA.findall(opening)) > han else CHINESE
        if other > len(latin):
            return OTHER
    common = sum(map(_ONLY_ENGLISH.__contains__, latin))
    return ENGLISH if len(latin) < _WORDS_TO_TELL or 25 * common >= len(latin) else OTHER_LATIN
