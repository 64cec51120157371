"""The rows to run a model on, from a file or from memory, a chunk at a time."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ernie_jax.adapt.table import Fields, Row, Table
from ernie_jax.errors import UserError

# A file, or the texts themselves: a string, a pair, or for tagging a list of words.
Source = str | Path | Iterable[str | Sequence[str]]

_ROWS_AT_A_TIME = 16_384


def as_list(text_field: str | Sequence[str]) -> list[str]:
    return [text_field] if isinstance(text_field, str) else list(text_field)


def rows_of(
    source: Source,
    known: Fields,
    text_field: str | Sequence[str],
    encoding: str,
    keep: Sequence[str] = (),
) -> Iterator[list[Row]]:
    """Every row, empty or not, a part at a time, so that a file of any size takes little memory."""
    if isinstance(source, str | Path):
        given = as_list(text_field)
        table = Table(source, encoding, known.layout, given, known.texts, verbatim=True)
        rows = table.rows(table.like(known, given), keep)
    elif keep:
        raise UserError("keep names columns of a file, and a list of texts has none.")
    elif hasattr(source, "keys"):
        raise UserError("Give a file, or a list of texts or of pairs, such as table['text'].")
    else:
        rows = (_row(number, item, known) for number, item in enumerate(source, 1))
    first = list(itertools.islice(rows, _ROWS_AT_A_TIME))
    if not first:
        raise UserError(f"{source if isinstance(source, str | Path) else 'The input'} has no rows.")
    return itertools.chain([first], iter(lambda: list(itertools.islice(rows, _ROWS_AT_A_TIME)), []))


def _row(number: int, item: str | Sequence[str] | None, known: Fields) -> Row:
    if item is None or (isinstance(item, float) and item != item):  # As pandas has an empty cell.
        return Row(f"Item {number}", [None] * len(known.texts))
    if not isinstance(item, str | list | tuple):
        raise UserError(f"Item {number} is a {type(item).__name__}; expected a text or a pair.")
    texts: list[Any] = [item] if isinstance(item, str) else list(item)
    if known.layout == "words" and not isinstance(item, str):
        texts = [texts]
    if len(texts) != len(known.texts):
        raise UserError(f"Item {number} has {len(texts)} text(s); it needs {len(known.texts)}.")
    return Row(f"Item {number}", texts)
