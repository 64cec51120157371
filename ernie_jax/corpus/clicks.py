"""Reading a click log: a query, the title of a result, and whether it was clicked."""

import csv
import itertools
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ernie_jax.corpus import readers
from ernie_jax.corpus.documents import Document
from ernie_jax.errors import UserError

_COLUMNS = (("query",), ("title",), ("clicked", "click", "clicks"))
_WORDS = {"true": True, "yes": True, "false": False, "no": False}
_LINES_ABOVE_HEADER = 20


def read_clicks(path: Path, encoding: str, notes: Counter[str]) -> Iterator[Document]:
    is_json = readers.suffix_of(path) in readers.JSON_LINES
    rows = readers.read_objects(path, encoding) if is_json else _read_table(path, encoding)
    fields = None
    for where, row in rows:
        if row.keys() != fields:
            fields = row.keys()
            query, title, clicked = (readers.find_field(fields, names) for names in _COLUMNS)
        if not (query and title and clicked):
            raise UserError(f"{where}: needs query, title and clicked; has {sorted(row)}.")
        text = str(row[title] or "") if str(row[query] or "").strip() else ""
        yield Document(text, str(row[query]), _was_clicked(row[clicked], where))


def _read_table(path: Path, encoding: str) -> Iterator[tuple[str, dict[str, Any]]]:
    lines = readers.read_lines(path, encoding)
    above, delimiter, header = _find_header(lines, path)
    # In tab-separated logs a quote is text, and often an unmatched one.
    quoting: Any = csv.QUOTE_NONE if delimiter == "\t" else csv.QUOTE_MINIMAL
    rows = csv.reader(
        lines, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True
    )
    try:
        for cells in rows:
            where = f"{path}, line {above + rows.line_num}"
            if not "".join(cells).strip():
                continue
            if len(cells) < len(header) or "".join(cells[len(header) :]).strip():
                raise UserError(f"{where}: {len(cells)} cells under {len(header)} columns.")
            yield where, dict(zip(header, map(_unquote, cells), strict=False))
    except csv.Error as error:
        raise UserError(
            f"{path}, line {above + rows.line_num}: {error}. Is a quote left open?"
        ) from None


def _find_header(lines: Iterator[str], path: Path) -> tuple[int, str, list[str]]:
    """The header's line number, the delimiter that finds our columns in it, and its cells."""
    for number, line in enumerate(itertools.islice(lines, _LINES_ABOVE_HEADER), 1):
        for delimiter in "\t,;|":
            header = [cell.strip().strip('"') for cell in line.rstrip().split(delimiter)]
            if all(readers.find_field(header, names) for names in _COLUMNS):
                return number, delimiter, header
    raise UserError(f"{path}: found no header with the columns query, title and clicked (1 or 0).")


def _unquote(cell: str) -> str:
    """Spreadsheets quote whole cells even between tabs."""
    if len(cell) > 1 and cell[0] == cell[-1] == '"' and '"' not in cell[1:-1].replace('""', ""):
        return cell[1:-1].replace('""', '"')
    return cell


def _was_clicked(value: object, where: str) -> bool:
    word = str(value).strip().lower()
    if word in _WORDS:
        return _WORDS[word]
    if not word.removesuffix(".0").isdecimal():
        raise UserError(f"{where}: clicked is {value!r}; expected 1, 0, true, false or a count.")
    return float(word) > 0
