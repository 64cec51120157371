"""Finding the header and the delimiter of a CSV or TSV file, or that it has no header."""

import csv
import itertools
import re
import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ernie_jax.io import lines as text
from ernie_jax.io.tables.columns import Column, has_all, missing
from ernie_jax.io.text import clean

# For a table of one column, where a comma is text.
NO_DELIMITER = "\x1f"
NUMBERED = "column "  # A column without a name is called this, followed by its number.

_DELIMITERS = "\t,;|"
_MAX_LINES_ABOVE_HEADER = 20
_MAX_HEADER_CHARACTERS = 100_000
_SAMPLE_ROWS = 200
_NUMBER = re.compile(r"[-+]?[\d.,]*\d%?")
_CODE = re.compile(r"(?=\D*\d)\S+")
_MISSING_VALUE = re.compile(r"\W*|#.+[!?]|#?n/?a|nan|null|none", re.IGNORECASE)
_PROSE = re.compile(r"(\S+\s+){4}\S.*|.*\s.*[.!?]|.*[。！？]", re.DOTALL)


class Header(NamedTuple):
    line: int  # 0 if the table has none.
    delimiter: str
    cells: list[str]  # Empty for a blank file.


def take_opening(lines: Iterator[str]) -> list[str]:
    return text.take(lines, _MAX_HEADER_CHARACTERS)


def find_header(opening: Sequence[str], columns: Sequence[Column], name: str) -> Header:
    """Returns the first line in which some delimiter gives the wanted columns."""
    if all(map(text.is_blank, opening)) and sum(map(len, opening)) <= _MAX_HEADER_CHARACTERS:
        return Header(1, "", [])
    lines = opening[: _MAX_LINES_ABOVE_HEADER + 1]
    headers = [
        Header(number, delimiter, cells)
        for number, line in enumerate(lines, 1)
        for delimiter in (*(d for d in _DELIMITERS if d in line), NO_DELIMITER)
        if (cells := _names(line, delimiter))
    ]
    valid = [h for h in headers if has_all(columns, h.cells) and _has_only_titles_above(h, lines)]
    if not valid:
        likeliest = max(headers, key=lambda h: _header_score(h, lines), default=Header(1, "", []))
        raise missing(columns, likeliest.cells, f"{name}, line {likeliest.line}")
    first = valid[0]
    # A title such as "Article" looks like the header of a single column.
    below = next((h.line for h in headers if h.line > first.line), None)
    wider = (h for h in valid if h.line == below and len(h.cells) > len(first.cells) == 1)
    return next((h for h in wider if _heads_a_table(h, lines)), first)


def rival_above(header: Header, opening: Sequence[str], usual: Column) -> int | None:
    """Returns an earlier line that may start the table: it is as wide, or has a usual name."""
    spaced = f"{header.delimiter} "
    for number, line in enumerate(opening[: header.line - 1], 1):
        is_title = spaced in line and spaced not in opening[header.line - 1]
        names = _names(line, header.delimiter)
        if not is_title and (len(names) >= len(header.cells) or usual.among(names)):
            return number
    return None


def first_line(opening: Sequence[str], usual: Column) -> Header | None:
    """Returns line 1 as the header, numbered columns if it is data, or None if it may be either.

    `usual` holds the names that columns commonly have.
    """
    delimiter, (first, *below) = _table(opening)
    columns = _columns(first, below)
    recurs = any(cell in cells for cell, cells in columns if usual.among([cell]))
    has_names = (usual.among(first) and not recurs) or any(_heads_numbers(*c) for c in columns)
    has_data = opens_with_data(opening, usual)
    is_from_pandas = len(first) > 1 and first == list(map(str, range(len(first))))
    if is_from_pandas or (has_names and not has_data):
        line = next(number for number, line in enumerate(opening, 1) if line.strip())
        return Header(line, delimiter, _names(opening[line - 1], delimiter))
    # A short text, such as "Good", looks just like a name.
    is_short = any(2 * len(cell) < statistics.median(map(len, cells)) for cell, cells in columns)
    may_be_names = recurs or (is_short and not any(" " in cell for cell in first))
    if has_names or (may_be_names and not has_data):
        return None
    return Header(0, delimiter, [f"{NUMBERED}{n}" for n in range(1, len(first) + 1)])


def _heads_numbers(cell: str, below: Sequence[str]) -> bool:
    """Returns whether the cell is a word above a column of only numbers, dates or ids."""
    is_word = not _MISSING_VALUE.fullmatch(cell) and not any(map(str.isdigit, cell))
    return is_word and len(below) > 1 and all(map(_CODE.fullmatch, below))


def is_a_row(header: Header, opening: Sequence[str], usual: Column) -> bool:
    """Returns whether the header is really a row, with a label such as "question" that recurs."""
    below = [row for row in _rows(opening[header.line :], header.delimiter) if row != header.cells]
    indices = [header.cells.index(name) for name in usual.among(header.cells)]
    recurs = any(row[i : i + 1] == [header.cells[i]] for row in below for i in indices)
    return recurs and any(map(_PROSE.fullmatch, header.cells))


def opens_with_data(opening: Sequence[str], usual: Column) -> bool:
    """Returns whether the first line has a number, a sentence, or a value that its column repeats.

    Ids such as A-17 and A-18 count as one value.
    """
    _, rows = _table(opening)
    first, *below = ([re.sub(r"\d+", "0", cell) for cell in row] for row in rows)
    pairs = zip(rows[0], _columns(first, below), strict=False)
    repeats = (shape in shapes for cell, (shape, shapes) in pairs if not usual.among([cell]))
    return any(_NUMBER.fullmatch(cell) or _PROSE.fullmatch(cell) for cell in first) or any(repeats)


def texts_and_others(opening: Sequence[str], max_texts: int) -> tuple[list[int], list[int]]:
    """Returns the numbers of the columns that hold the longest texts, and those of the others."""
    _, rows = _table(opening)
    columns = dict(enumerate((cells for _, cells in _columns(rows[0], rows)), 1))
    longest, *rest = sorted(columns, key=lambda number: -sum(map(len, columns[number])))
    texts = [longest, *(number for number in rest if any(map(_PROSE.fullmatch, columns[number])))]
    return sorted(texts[:max_texts]), [n for n in columns if n not in texts[:max_texts]]


def _table(opening: Sequence[str]) -> tuple[str, list[list[str]]]:
    """Returns the delimiter that gives the most rows of equal width, and those rows."""
    delimiter = max(_DELIMITERS, key=lambda d: _evenness(_rows(opening, d)))
    delimiter = delimiter if _evenness(_rows(opening, delimiter)) > 0.5 else NO_DELIMITER
    return delimiter, _rows(opening, delimiter)


def _columns(first: list[str], below: Sequence[list[str]]) -> list[tuple[str, tuple[str, ...]]]:
    even = (row for row in below if len(row) == len(first))
    return list(zip(first, zip(*even, strict=True), strict=False))


def _rows(opening: Sequence[str], delimiter: str) -> list[list[str]]:
    csv.field_size_limit(text.MAX_CHARACTERS)
    rows = filter(None, csv.reader(opening, delimiter=delimiter, skipinitialspace=True))
    return [list(map(clean, row)) for row in itertools.islice(rows, _SAMPLE_ROWS)]


def _evenness(rows: Sequence[list[str]]) -> float:
    """Returns the share of rows that are as wide as the first, or 0 if that has one cell."""
    widths = list(map(len, rows))
    return widths.count(widths[0]) / len(widths) * (widths[0] > 1)


def _names(line: str, delimiter: str) -> list[str]:
    cells = csv.reader([line[:_MAX_HEADER_CHARACTERS]], delimiter=delimiter, skipinitialspace=True)
    names = [clean(cell) for cell in next(cells, [])]
    while names and not names[-1]:
        names.pop()
    return names


def _has_only_titles_above(header: Header, lines: Sequence[str]) -> bool:
    """Guards against taking a row with the value "article" or "text" for the header."""
    delimiters = _DELIMITERS if header.delimiter == NO_DELIMITER else header.delimiter
    # A comma before a space is a title's punctuation.
    above = (re.split(f"[{delimiters}](?! )", line) for line in reversed(lines[: header.line - 1]))
    filled = (sum(not text.is_blank(cell) for cell in cells) for cells in above)
    widest = max(itertools.takewhile(bool, filled), default=0)
    return widest < max(2, sum(map(bool, header.cells)))


def _heads_a_table(header: Header, lines: Sequence[str]) -> bool:
    rows = _rows(lines[header.line - 1 :], header.delimiter)[:3]
    return len(rows) > 1 and _evenness(rows) == 1


def _header_score(header: Header, lines: Sequence[str]) -> tuple[bool, int]:
    """Scores a line as a header, for error messages: several short names over rows as wide."""
    width, widths = len(header.cells), [len(_names(line, header.delimiter)) for line in lines]
    return width > 1 and all(len(cell.split()) < 5 for cell in header.cells), widths.count(width)
