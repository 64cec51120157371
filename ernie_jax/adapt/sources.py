"""The rows to run a model on, from a file or from memory, a chunk at a time."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from ernie_jax.adapt.table import Fields, Row, Table
from ernie_jax.errors import UserError
from ernie_jax.io.tables.memory import InMemory, Source, as_json_value, open_source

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
    """Returns every row, empty or not, in chunks, so that input of any size takes little memory.

    Besides a table, `source` may be a list of texts, of pairs, or for tagging of lists of words.
    `known` names the columns that the model was trained on.
    """
    source = open_source(source, "The input")
    if isinstance(source, InMemory) and not source.is_table:
        if keep:
            raise UserError("keep names columns of a table, and a list of texts has none.")
        rows: Iterator[Row] = (_row(number, item, known) for number, item in enumerate(source, 1))
    else:
        named = as_list(text_field)
        table = Table(source, encoding, known.layout, named, known.texts, verbatim=True)
        rows = table.rows(table.like(known, named), keep)
    first = list(itertools.islice(rows, _ROWS_AT_A_TIME))
    if not first:
        raise UserError(f"{source} has no rows.")
    return itertools.chain([first], iter(lambda: list(itertools.islice(rows, _ROWS_AT_A_TIME)), []))


def _row(number: int, item: Any, known: Fields) -> Row:
    where = f"Item {number}"
    if (item := as_json_value(item, where)) is None:
        return Row(where, [None] * len(known.texts))
    if not isinstance(item, str | list):
        raise UserError(f"{where} is a {type(item).__name__}; expected a text or a pair.")
    texts = [item] if isinstance(item, str) or known.layout == "words" else item
    if len(texts) != len(known.texts):
        raise UserError(f"{where} has {len(texts)} text(s); it needs {len(known.texts)}.")
    return Row(where, texts)
