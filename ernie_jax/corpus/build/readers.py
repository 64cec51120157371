"""Reading documents from tables and from plain text."""

import html
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ernie_jax.corpus.annotate.sentences import are_sentences
from ernie_jax.corpus.build import not_prose, spans
from ernie_jax.corpus.documents import Document
from ernie_jax.errors import UserError, require_among
from ernie_jax.io import lines as text
from ernie_jax.io.tables.columns import Column, Rows
from ernie_jax.io.tables.formats import read_rows
from ernie_jax.io.tables.json_rows import looks_like_json, read_json

LAYOUTS = {
    "file": "a file",
    "block": "the text between blank lines",
    "sentences": "the text between blank lines, a sentence a line,",
    "line": "a line",
    "wikiextractor": "a <doc> element",
}
TEXT_FIELDS = ("text", "content", "body", "document", "article", "sentence")

# A text file longer than this is a collection of documents; the longest novels are shorter.
_MAX_SINGLE_TEXT = 4_000_000
_SAMPLE_LINES = 200
_WIKI_OPENING = re.compile(r'\s*<doc id="[^"]*"(?: \w+="[^"]*")*? title="(.*)">\s*')
_WIKI_URL = "?curid="

_NumberedLines = Iterable[tuple[int, str]]


@dataclass(frozen=True)
class Options:
    text_field: str | None = None
    layout: str | None = None
    encoding: str = "utf-8"
    entity_field: str | None = None
    many_files: bool = False

    def __post_init__(self) -> None:
        require_among("--documents", self.layout, (None, *LAYOUTS))
        text.require_encoding(self.encoding)

    @property
    def columns(self) -> list[Column]:
        """The columns to read: the text, the title, and the entities or else the URL."""
        names = (self.text_field,) if self.text_field else TEXT_FIELDS
        titles = () if names[0].casefold() == "title" else ("title",)
        return [
            Column(names, "--text-field"),
            Column(titles, required=False),
            Column((self.entity_field,), "--entity-field")
            if self.entity_field
            else Column(("url",), required=False),
        ]


def read_table(path: Path, options: Options, layouts: Counter[str]) -> Iterator[Document]:
    return to_documents(read_rows(path, options.columns, options.encoding), options)


def to_documents(rows: Rows, options: Options) -> Iterator[Document]:
    for where, (body, title, extra) in rows:
        if not isinstance(body, str | None):
            name = options.text_field or "text"
            raise UserError(f"{where}: {name!r} must be a string, not {type(body).__name__}.")
        body, title = body or "", str(title or "")
        if options.entity_field:
            yield Document(body, title, entities=spans.parse(extra, body, where))
        elif extra and _WIKI_URL in str(extra):
            yield _article(body, title)
        else:
            yield Document(body, title)


def read_plain_text(path: Path, options: Options, layouts: Counter[str]) -> Iterator[Document]:
    lines = text.read_lines(path, options.encoding)
    opening = text.take(lines, _MAX_SINGLE_TEXT)
    if options.layout is None and looks_like_json(opening):
        yield from to_documents(read_json(path, options.columns, options.encoding), options)
        return
    layout = options.layout or _detect_layout(path, opening, options)
    layouts[layout] += 1
    lines = itertools.chain(opening, lines)
    if layout == "line":
        yield from (Document(line) for line in lines if not text.is_blank(line))
    elif layout == "file":
        yield Document(_join(enumerate(lines, 1), path))
    elif layout == "wikiextractor":
        yield from _articles(enumerate(lines, 1), path)
    else:
        blocks = itertools.groupby(enumerate(lines, 1), lambda pair: text.is_blank(pair[1]))
        bodies = (_join(block, path) for blank, block in blocks if not blank)
        yield from (Document(body, by_line=layout == "sentences") for body in bodies)


def _detect_layout(path: Path, opening: Sequence[str], options: Options) -> str:
    filled = list(itertools.islice(itertools.filterfalse(text.is_blank, opening), _SAMPLE_LINES))
    if filled and _WIKI_OPENING.fullmatch(filled[0]):
        return "wikiextractor"
    not_prose.refuse(path, opening, filled, options.columns[0].names)
    groups = itertools.groupby(opening, text.is_blank)
    sizes = [len(list(block)) for blank, block in groups if not blank]
    blocks = len(sizes)
    if sum(size > 1 for size in sizes) >= max(2, blocks / 2) and are_sentences(filled):
        return "sentences"
    if options.many_files and sum(map(len, opening)) <= _MAX_SINGLE_TEXT:
        return "file"
    # A blank line or two among hundreds is an accident, not the file's structure.
    return "block" if blocks > 3 or (blocks > 1 and len(opening) < 100 * blocks) else "line"


def _join(lines: _NumberedLines, path: Path) -> str:
    kept: list[str] = []
    size = 0
    for number, line in lines:
        if (size := size + len(line)) > text.MAX_CHARACTERS:
            advice = "Split it, or say what a document is with --documents."
            raise text.too_long(f"{path}, line {number - len(kept)}", advice)
        kept.append(line.rstrip())
    return "\n".join(kept)


def _articles(lines: Iterator[tuple[int, str]], path: Path) -> Iterator[Document]:
    def body(first: int) -> _NumberedLines:
        for number, line in lines:
            if line.strip() == "</doc>":
                return
            if _WIKI_OPENING.match(line):
                break
            yield number, line
        raise UserError(f"{path}, line {first}: this <doc> has no </doc>.")

    for number, line in lines:
        if match := _WIKI_OPENING.fullmatch(line):
            yield _article(_join(body(number), path), match[1])
        elif not text.is_blank(line):
            raise UserError(f'{path}, line {number}: expected <doc id="..." title="...">.')


def _article(body: str, title: str) -> Document:
    """WikiExtractor escapes the text, and may repeat the title as its first line."""
    body, title = html.unescape(body), html.unescape(title)
    first, _, rest = body.lstrip().partition("\n")
    return Document(rest if first.strip() == title.strip() else body, title)
