"""Parsing the entity spans that are given in the input.

They are kept as counts of the characters that are not white space, in the clean text. Those stay
true when the text is stripped and cut into sentences.
"""

import itertools
import unicodedata
from typing import Any

import orjson

from ernie_jax.errors import UserError
from ernie_jax.io.text import clean

_KEYS = ("start", "end"), ("start_char", "end_char"), ("start_offset", "end_offset")


def parse(cell: Any, text: str, where: str) -> tuple[int, ...]:
    """Returns each span's start and end in turn, from a list of spans or its JSON."""
    if isinstance(cell, str):
        try:
            cell = orjson.loads(cell.strip() or "[]")
        except orjson.JSONDecodeError:
            raise _not_a_span(cell, where) from None
    if not isinstance(cell, list | None):
        raise _not_a_span(cell, where)
    bounds = [_skip_accents(text, i) for span in cell or () for i in _bounds(span, text, where)]
    cuts = sorted({0, *bounds})
    sizes = (len("".join(clean(text[a:b]).split())) for a, b in itertools.pairwise(cuts))
    counts = dict(zip(cuts, itertools.accumulate(sizes, initial=0), strict=True))
    return tuple(counts[i] for i in bounds)


def _bounds(span: Any, text: str, where: str) -> list[int]:
    pair: list[Any] = span[:2] if isinstance(span, list) else []
    if isinstance(span, dict):
        pair = next(([span[a], span[b]] for a, b in _KEYS if a in span and b in span), [])
    if list(map(type, pair)) != [int, int]:
        raise _not_a_span(span, where)
    if not 0 <= pair[0] < pair[1] <= len(text):
        raise UserError(f"{where}: the span {pair} is not within its {len(text)} characters.")
    return pair


def _skip_accents(text: str, at: int) -> int:
    """Moves an offset past any accents, which cleaning may fuse with the letter before them."""
    while at < len(text) and (
        unicodedata.category(text[at]) in ("Mn", "Mc", "Cf") or "\u1160" <= text[at] <= "\u11ff"
    ):
        at += 1
    return at


def _not_a_span(value: object, where: str) -> UserError:
    return UserError(
        f'{where}: expected entities as a list of [start, end] or {{"start": 0, "end": 5}}; '
        f"got {value!r:.60}."
    )
