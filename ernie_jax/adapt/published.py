"""Reading files that are not tables with a header: SQuAD's JSON, CoLA, CoNLL and plain text."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from ernie_jax.adapt import conll
from ernie_jax.errors import UserError
from ernie_jax.io import lines
from ernie_jax.io.tables import formats, json_rows
from ernie_jax.io.tables.columns import Column, Records

Reader = Callable[[Path, str], Records]

_COLA = re.compile(r"[a-z][\w-]+\t([01])\t[*?]*\t([^\t]+)")
_SQUAD = re.compile(r'\s*\{(\s*"\w+"\s*:\s*("[^"]*"|[\w.]+)\s*,)*\s*"data"\s*:\s*\[\s*\{')
# Names between tabs, or between other delimiters with none of the spaces that prose has.
_HEADER = re.compile(r".*\t.*\n?|[^\s,;|]+([,;|][^\s,;|]+)+\n?")
_SAMPLE_CHARACTERS = 10_000


def reader_for(
    path: Path, encoding: str, names: Column, may_be_conll: bool, verbatim: bool
) -> Reader | None:
    """Returns the file's reader, or None for a table, known by its suffix or by header `names`."""
    suffix = lines.suffix_of(path)
    if suffix in formats.ARROW | formats.PARQUET:
        return None
    opening = lines.take(lines.read_lines(path, encoding, whole=False), _SAMPLE_CHARACTERS)
    first = next((line for line in opening if not lines.is_blank(line)), "")
    if suffix in formats.JSON or json_rows.looks_like_json(opening):
        is_squad = _SQUAD.match("".join(opening))
        objects = partial(json_rows.read_objects, verbatim=verbatim)
        return read_squad if is_squad else None if suffix in formats.JSON else objects
    if _COLA.fullmatch(first):
        return read_cola
    if suffix in conll.SUFFIXES or (may_be_conll and conll.has_entity_tags(opening)):
        return conll.read_conll
    has_header = _HEADER.fullmatch(first) and names.among(re.split("[\t,;|]", first))
    # As plain text, a table's header would get a result, and its other cells would join the text.
    tabs = [line.strip().count("\t") for line in opening if not lines.is_blank(line)]
    has_columns = verbatim and len(tabs) > 1 and min(tabs) == max(tabs) > 0
    return None if suffix in formats.SUFFIXES or has_header or has_columns else read_plain_lines


def read_plain_lines(path: Path, encoding: str) -> Records:
    for number, line in enumerate(lines.read_lines(path, encoding), 1):
        yield f"{path}, line {number}", {"text": line.rstrip("\n")}


def read_squad(path: Path, encoding: str) -> Records:
    """Yields each question with its paragraph as the context."""
    where = str(path)
    try:
        for _, (articles,) in formats.read_rows(path, [Column(("data",))], encoding):
            for paragraph in (p for article in articles for p in article["paragraphs"]):
                for question in paragraph["qas"]:
                    where = f"{path}, question {question.get('id', question['question'])!r}"
                    yield where, {"context": paragraph["context"], **question}
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError(f"After {where}: not laid out as SQuAD is ({error!r}).") from None


def read_cola(path: Path, encoding: str) -> Records:
    """Reads GLUE's CoLA: a source, a label, the author's mark and a sentence, with no header."""
    for number, line in enumerate(lines.read_lines(path, encoding), 1):
        if match := _COLA.fullmatch(line):
            yield f"{path}, line {number}", {"sentence": match[2], "label": match[1]}
        elif not lines.is_blank(line):
            raise UserError(f"{path}, line {number}: expected CoLA's four columns.")
