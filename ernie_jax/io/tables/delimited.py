"""Reading the rows of CSV and TSV files, as spreadsheets, libraries and people write them."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from ernie_jax.errors import UserError
from ernie_jax.io import lines as text
from ernie_jax.io.tables.columns import Column, Rows, choose
from ernie_jax.io.tables.headers import NO_DELIMITER, Header, find_header, take_opening

_QUOTE_SAMPLE_CHARACTERS = 1 << 20
# Cells as a CSV writer quotes them. The last group is a cell that is still open.
_QUOTED = re.compile(r'(?:(?:"(?:[^"]++|"")*+"|[^"\t\n]*+)(?:[\t\n]|\Z))*+("(?:[^"]++|"")*+)?')

_NumberedRows = Iterator[tuple[int, list[str]]]  # Each row's first line and its cells.


def read_delimited(
    path: Path,
    columns: Sequence[Column],
    encoding: str,
    verbatim: bool = False,
    header: Header | None = None,
) -> Rows:
    """Blank rows and the repeated headers of joined files are skipped, unless `verbatim`."""
    lines, name = text.read_lines(path, encoding), str(path)
    opening = take_opening(lines)
    header = header or find_header(opening, columns, name)
    if not header.cells:
        return
    fields = choose(columns, header.cells, f"{name}, line {header.line}")
    indices = [None if field is None else header.cells.index(field) for field in fields]
    width = len(header.cells)
    for number, cells in _split(opening, lines, header, name, verbatim):
        if all(map(text.is_blank, cells)):
            # With one column, an empty line is how a missing value is written.
            if not verbatim or (width > 1 and len(cells) < 2):
                continue
            cells += [""] * width
        elif not verbatim and cells[:width] == header.cells:
            continue
        where = f"{name}, line {number}"
        if len(cells) < width or not all(map(text.is_blank, cells[width:])):
            raise UserError(f"{where}: {len(cells)} cells under {width} columns.")
        yield where, [None if index is None else cells[index] for index in indices]


def _split(
    opening: Sequence[str], rest: Iterator[str], header: Header, name: str, verbatim: bool
) -> _NumberedRows:
    done, delimiter, width = header.line, header.delimiter, len(header.cells)
    lines, first_line = itertools.chain(opening[done:], rest), opening[max(0, done - 1)]
    quoted, may_be_stray = True, False
    if delimiter == "\t" or (delimiter == NO_DELIMITER and ".tsv" in name.lower()):
        # In TSV, quotes may be plain text. The lines from the first quote on decide that.
        for line in lines:
            if '"' in line:
                sample = [line, *text.take(lines, _QUOTE_SAMPLE_CHARACTERS)]
                lines, quoted = itertools.chain(sample, lines), _may_be_quoted(sample)
                may_be_stray = _may_be_plain(sample, width)
                # Two stray quotes can enclose whole rows, which a real cell's lines seldom are.
                if may_be_stray and width > 1 and not verbatim:
                    quoted &= not any(line.count('"') % 2 for line in sample)
                break
            yield (done := done + 1), line.rstrip("\n").split(delimiter)
    if not quoted:
        yield from enumerate((line.rstrip("\n").split(delimiter) for line in lines), done + 1)
        return
    # Unless the file puts a space after its delimiters, a leading space is part of the cell.
    unquoted = re.sub(f'(?<![^{delimiter}\n])"(?:[^"]++|"")*+"?', "", "".join(opening))
    is_spaced = not verbatim or f"{delimiter} " in first_line or f'{delimiter} "' in unquoted
    is_ambiguous = verbatim and not (header.line and first_line.startswith('"'))
    for number, cells in _unquote(lines, delimiter, done, name, is_spaced):
        if is_ambiguous and _holds_rows(cells, delimiter, may_be_stray):
            raise UserError(
                f"{name}, line {number}: the quotes here enclose several lines, which may be one "
                "cell or several rows. Save the table with every cell quoted, or as JSON Lines."
            )
        yield number, cells


def _may_be_quoted(lines: Sequence[str]) -> bool:
    joined = "".join(lines)
    match = _QUOTED.fullmatch(joined)
    is_cut_short = len(joined) - len(lines[0]) > _QUOTE_SAMPLE_CHARACTERS
    return match is not None and (not match[1] or is_cut_short)


def _may_be_plain(lines: Sequence[str], width: int) -> bool:
    """Returns whether every line has a full row's tabs and no doubled quote."""
    return all(line.count("\t") >= width - 1 and '""' not in line for line in lines if line.strip())


def _holds_rows(cells: Sequence[str], delimiter: str, may_be_stray: bool) -> bool:
    """Returns whether a quoted cell may be several rows: by stray quotes, or an id on each line."""
    if not any("\n" in cell for cell in cells):
        return False
    rows = [line.split(delimiter) for line in delimiter.join(cells).split("\n") if line]
    have_ids = len(cells) > 1 and all(re.fullmatch(r"\S*\d", row[0]) for row in rows)
    is_even = len(rows) > 1 and all(len(row) >= len(cells) for row in rows)
    return is_even and (may_be_stray or have_ids)


def _unquote(
    lines: Iterable[str], delimiter: str, offset: int, name: str, is_spaced: bool
) -> _NumberedRows:
    csv.field_size_limit(text.MAX_CHARACTERS)
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=is_spaced, strict=True)
    number = offset + 1
    try:
        for cells in rows:
            yield number, cells
            number = offset + rows.line_num + 1
    except csv.Error as error:
        question = f"Is a quote left open on line {number}?"
        if "field limit" in str(error):
            raise text.too_long(f"{name}, line {number}", question) from None
        cause = str(error).replace(f"'{NO_DELIMITER}'", "a line end")
        raise UserError(f"{name}, line {offset + rows.line_num}: {cause}. {question}") from None
