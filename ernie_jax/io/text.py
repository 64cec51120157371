"""Normalizing text, so that it is the same however it was saved."""

import re
import unicodedata

HAN = "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0002fa1f"
# The zero-width joiners are not here: they change the spelling of Persian words and emoji.
INVISIBLE = "\x00-\x08\x0e-\x1f\x7f-\x84\x86-\x9f\xad\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff"

_INVISIBLE = re.compile(f"[{INVISIBLE}]+")
# Terminal escape sequences: colours, cursor moves, titles, links and character sets.
_ANSI_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[()][0-B])")
# Non-ASCII white space, and the invisible characters that `clean` keeps.
_IGNORED_IN_COPIES = re.compile(
    "[\x85\u1680\u2000-\u200d\u2028-\u202f\u205f-\u206f\u3000\u034f\u061c\u180e\ufe00-\ufe0f]"
)


def clean(text: str) -> str:
    """Normalizes line ends and Unicode, and removes escape codes and invisible characters."""
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    if "\x1b" in text:
        text = _ANSI_ESCAPES.sub("", text)
    return unicodedata.normalize("NFC", _INVISIBLE.sub("", text.replace("\xa0", " "))).strip()


def identity(text: str) -> bytes:
    """Returns a cleaned text's key for deduplication, which ignores spacing and letter case.

    All white space is removed, since a wrapped line of Chinese may break anywhere.
    """
    if not text.isascii():
        text = _IGNORED_IN_COPIES.sub("", text)
    return text.casefold().encode().translate(None, b" \t\n\v\f")


def unaccented(text: str) -> str:
    return "".join(c for c in unicodedata.normalize("NFD", text) if unicodedata.category(c) != "Mn")
