"""Reading CoNLL files: a word and its tag on each line, and a blank line after each sentence."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ernie_jax.errors import UserError
from ernie_jax.io import lines

SUFFIXES = {".conll", ".conllu", ".iob", ".iob2", ".bio"}

_TAG = re.compile(r"[BIO]|[BIESLUM][-_]\S+")
_HEADER = re.compile(r"(word|token)s?\s(.*\s)?(tag|label|ner)s?\s*", re.IGNORECASE)
_SAMPLE_CHARACTERS = 10_000
_CONLLU_COLUMNS = 10

_Sentence = list[tuple[int, list[str]]]  # Each word's line and cells.


class _Columns(NamedTuple):
    width: int
    word: int
    tag: int
    numbered: bool


def has_entity_tags(opening: Sequence[str]) -> bool:
    """Returns whether a file looks like CoNLL. A few bad lines are reported on reading."""
    rows = [cells for sentence in _sentences(opening) for _, cells in sentence]
    last = [cells[-1] for cells in rows if len(cells) == len(rows[0]) > 1]
    tags = last if _is_often_outside(last) else list(filter(_TAG.fullmatch, last))
    return len(rows) > 1 and len(tags) > 0.9 * len(rows)


def _is_often_outside(cells: Sequence[str]) -> bool:
    """Returns whether many cells are "O", which is how tags with no prefix are recognized."""
    return 3 * cells.count("O") > max(3, len(cells))


def read_conll(path: Path, encoding: str) -> Iterator[tuple[str, dict[str, Any]]]:
    rest = lines.read_lines(path, encoding)
    opening = lines.take(rest, _SAMPLE_CHARACTERS)
    if not (sample := list(_sentences(opening))):
        return
    columns = _columns(sample)
    for sentence in _sentences(itertools.chain(opening, rest)):
        for number, cells in sentence:
            if len(cells) != columns.width:
                raise UserError(
                    f"{path}, line {number}: {len(cells)} column(s), where the first word has "
                    f"{columns.width}. Is a word or a tag missing?"
                )
        # Numbered files also list contractions, as 3-4, and implied words, as 3.1.
        words = [cells for _, cells in sentence if not columns.numbered or cells[0].isdecimal()]
        record = {"tokens": [cells[columns.word] for cells in words]}
        if columns.width > 1:
            record["tags"] = [cells[columns.tag] for cells in words]
        yield f"{path}, the sentence from line {sentence[0][0]}", record


def _sentences(text: Iterable[str]) -> Iterator[_Sentence]:
    def is_separator(pair: tuple[int, str]) -> bool:
        number, line = pair
        is_header = number == 1 and bool(_HEADER.fullmatch(line))
        return is_header or lines.is_blank(line) or line.startswith("-DOCSTART-")

    for separator, group in itertools.groupby(enumerate(text, 1), is_separator):
        if not separator and (sentence := _without_comments(list(group))):
            yield sentence


def _without_comments(block: Sequence[tuple[int, str]]) -> _Sentence:
    """Drops leading comments, but keeps a hashtag that is laid out as the other words are."""
    rows = [(number, _cells(line)) for number, line in block]
    (_, last), hash_lines = block[-1], sum(1 for _ in itertools.takewhile(_starts_with_hash, block))
    if hash_lines == len(block):
        return rows if _TAG.fullmatch(rows[-1][1][-1]) else []
    is_numbered = rows[hash_lines][1][0] == "1" and len(rows[hash_lines][1]) > 2
    for index, (_, line) in enumerate(block[:hash_lines]):
        is_alike = ("\t" in line) == ("\t" in last) and len(rows[index][1]) == len(rows[-1][1])
        if is_alike and not is_numbered and " = " not in line:
            return rows[index:]
    return rows[hash_lines:]


def _starts_with_hash(pair: tuple[int, str]) -> bool:
    return pair[1].startswith("#")


def _cells(line: str) -> list[str]:
    line = line.rstrip("\n\t ")
    return line.split("\t") if "\t" in line else re.split(" +", line.lstrip(" "))


def _columns(sample: Sequence[_Sentence]) -> _Columns:
    width = len(sample[0][0][1])
    rows = [cells for sentence in sample for _, cells in sentence if len(cells) == width]
    numbered = width > 2 and all(re.fullmatch(r"\d+([-.]\d+)?", cells[0]) for cells in rows)
    if numbered and width == _CONLLU_COLUMNS:
        return _Columns(width, 1, 3, True)
    columns = enumerate([cells[n].strip() for cells in rows] for n in range(width))
    tags = [
        n for n, cells in columns if all(map(_TAG.fullmatch, cells)) or _is_often_outside(cells)
    ]
    word = next((n for n in range(numbered, width) if n not in tags), 0)
    # GermEval's last column holds only the entities that lie within others.
    if numbered and len(tags) == 2 and all(c[tags[1]] == "O" for c in rows if c[tags[0]] == "O"):
        tags.pop()
    return _Columns(width, word, tags[-1] if tags else width - 1, numbered)
