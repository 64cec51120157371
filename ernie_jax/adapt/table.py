"""Reading a user's table as rows, and finding the columns that hold the texts and the label."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from ernie_jax.adapt import published
from ernie_jax.corpus.build.readers import TEXT_FIELDS
from ernie_jax.errors import UserError
from ernie_jax.io import files, lines
from ernie_jax.io.tables import columns, delimited, formats, headers
from ernie_jax.io.tables.columns import Column, MissingColumn
from ernie_jax.io.tables.memory import InMemory, Source, open_source

Layout = Literal["texts", "words", "questions", "sequences"]

SCORES = ("score", "similarity", "relatedness_score")
QUERIES = ("query", "question")
_TEXT = (*TEXT_FIELDS, "review", "tweet", "comment", "message", "utterance", "query", "question")
_SOURCES = ("source", "src", "mr")
_CANDIDATES = ("passage", "document", "context", "sentence", "text", "title", "answer")
_PAIRS = (
    *((f"{n}1", f"{n}2") for n in ("sentence", "question", "text")),
    *((f"{n}_a", f"{n}_b") for n in ("sentence", "text")),
    ("premise", "hypothesis"),
    ("text", "text_pair"),
    ("#1 string", "#2 string"),
    *itertools.product(QUERIES, _CANDIDATES),
)
# For each layout, the columns that may be its texts, in order of preference.
_TEXTS: dict[Layout, Sequence[Sequence[tuple[str, ...]]]] = {
    "questions": [[("question",), ("context",)]],
    "words": [[("tokens", "words")]],
    # A `source` may also say where a text came from, so with several of these the user must choose.
    "sequences": [
        [("source_text", *_SOURCES, "input", "instruction", "prompt", "article", *_TEXT)]
    ],
    "texts": [*([(first,), (second,)] for first, second in _PAIRS), [_TEXT]],
}
_LABELS: dict[Layout, tuple[str, ...]] = {
    "questions": ("answers", "answer"),
    "sequences": tuple(
        "target tgt ref reference output completion summary highlights response".split()
    ),
    "words": ("tags", "ner_tags", "labels", "label", "ner"),
    "texts": (
        *"label labels gold_label class category target sentiment intent topic rating".split(),
        *("is_duplicate", "quality", "entailment_judgment"),
    ),
}
_IDS = ("id", "idx", "index")
_CHOICES = [choice for choices in _TEXTS.values() for choice in choices]
_KNOWN = tuple(name for choice in _CHOICES for names in choice for name in names)
_USUAL = Column((*_KNOWN, *itertools.chain(*_LABELS.values()), *SCORES, *_IDS))


class Fields(NamedTuple):
    layout: Layout
    texts: Sequence[str]
    label: str | None = None


class Row(NamedTuple):
    where: str
    texts: Sequence[Any]
    label: Any = None
    id: Any = None
    answer_start: Any = None
    kept: Mapping[str, Any] = {}


class Table:
    """A table in any format, from a file or from memory, whose columns are found by name."""

    def __init__(
        self,
        source: Source,
        encoding: str,
        layout: Layout | None,
        named: Sequence[str] = (),
        likely: Sequence[str] = (),
        verbatim: bool = False,
    ) -> None:
        """A file's header is found by the columns that the user `named`, or by `likely` ones.

        With `verbatim`, `rows` gives every row as it is written, or refuses the file.
        """
        self._encoding, self._verbatim = encoding, verbatim
        self._max_texts = len(likely) or 2 - verbatim
        self._reader: published.Reader | None = None
        self._header: headers.Header | None = None
        source = open_source(source, "The input")
        self._memory = source if isinstance(source, InMemory) else None
        if isinstance(source, InMemory):
            self.name, (self._where, self.names) = source.name, source.column_names()
        else:
            self.name, self.path = str(source), files.existing_file(source)
            self._where, self.names = self._open_file(layout, named, likely)
        if not self.names:
            raise UserError(f"{self.name} is empty.")

    def find(
        self, layout: Layout | None, texts: Sequence[str], label: str | None, scores: bool = False
    ) -> Fields:
        """Returns the columns, inferring those not given. With `scores`, a score is preferred."""
        self._require_columns()
        texts, label = list(map(self._name, texts)), label and self._name(label)
        if layout is None and self._texts("questions") and self._has(_LABELS["questions"]):
            layout = "questions" if label is None or label in _LABELS["questions"] else None
        if layout is None and self._texts("words") and not texts:
            # A column of tokens may also accompany a text that has a single label.
            is_classification = self._texts("texts") and self._has((label or "label",))
            layout = None if is_classification else "words"
        if layout is None and self._has(_SOURCES) and not (texts or label or self._texts("texts")):
            layout = "sequences" if self._has(_LABELS["sequences"]) else None
        layout = layout or "texts"
        choice = [(name,) for name in texts] or self._texts(layout) or _TEXTS[layout][-1]
        if len(choice) not in {len(usual) for usual in _TEXTS[layout]}:
            raise UserError(f"{len(choice)} uses of --text-field do not suit this kind of task.")
        texts, names = self._choose(choice), _LABELS[layout]
        if layout == "texts" and self._has(SCORES) and (scores or not self._has(names)):
            names = SCORES
        return Fields(layout, texts, *self._choose([(label,) if label else names], "--label-field"))

    def like(self, known: Fields, texts: Sequence[str] = (), label: str | None = None) -> Fields:
        """Returns the columns that match another table's. One usual name may replace another."""
        layout, count = known.layout, len(known.texts)
        if texts and len(texts) != count:
            raise UserError(f"The model reads {count} text(s) a row; give as many --text-field.")
        if self._reader is published.read_plain_lines and count == 1 and not known.label:
            return Fields(layout, self.names)
        self._require_columns()
        usual = [choice for choice in _TEXTS[layout] if len(choice) == count]
        is_usual = any(all(map(_is_among, known.texts, choice)) for choice in usual)
        is_usual |= known.texts[0].startswith(headers.NUMBERED)
        choices = [[(name,) for name in known.texts], *usual * is_usual]
        if layout == "words" and not known.label:
            choices.append([_TEXT])
        default = next((choice for choice in choices if all(map(self._has, choice))), choices[0])
        fields = self._choose([(self._name(name),) for name in texts] or default)
        if not known.label:
            return Fields(layout, fields)
        if label:
            return Fields(layout, fields, *self._choose([(self._name(label),)], "--label-field"))
        others = next((n for n in (SCORES, _LABELS[layout]) if _is_among(known.label, n)), ())
        return Fields(layout, fields, *self._choose([(known.label, *others)], "--label-field"))

    def rows(self, fields: Fields, keep: Sequence[str] = ()) -> Iterator[Row]:
        """Yields the rows, each with the cells of the columns to `keep`."""
        keep = self._choose([(self._name(name),) for name in keep], "--keep")
        wanted = [Column((name,)) for name in fields.texts]
        wanted += [Column((fields.label,)) if fields.label else Column((), required=False)]
        wanted += [Column(names, required=False) for names in (_IDS, ("answer_start",))]
        wanted += [Column((name,), required=False) for name in keep]
        rows, classes = self._read(wanted, fields.label)
        count = len(fields.texts)
        for where, cells in rows:
            label, id, answer_start, *kept = cells[count:]
            label = _class_name(label, classes) if classes else label
            yield Row(
                where, cells[:count], label, id, answer_start, dict(zip(keep, kept, strict=True))
            )

    def _read(self, wanted: Sequence[Column], label: str | None) -> tuple[columns.Rows, list[str]]:
        """Returns the rows, and the names of the label's classes if the table stores them."""
        if self._memory:
            return self._memory.read(wanted), self._memory.class_names.get(label or "", [])
        path, encoding, verbatim = self.path, self._encoding, self._verbatim
        if self._reader:
            return columns.select(self._reader(path, encoding), wanted), []
        if self._header:
            return delimited.read_delimited(path, wanted, encoding, verbatim, self._header), []
        return formats.read_rows(path, wanted, encoding, verbatim), formats.class_names(path, label)

    def _open_file(
        self, layout: Layout | None, named: Sequence[str], likely: Sequence[str]
    ) -> tuple[str, list[str]]:
        """Detects the file's format. Returns where it names its columns, and their names."""
        path, encoding = self.path, self._encoding
        lines.require_encoding(encoding)
        known = Column(("text", *named, *likely, *_KNOWN), "--text-field")
        by_number = bool(named) and all(map(str.isdecimal, named))
        may_be_conll = layout in (None, "words") and not by_number
        reader = published.reader_for(path, encoding, known, may_be_conll, self._verbatim)
        self._reader = None if by_number and reader is published.read_plain_lines else reader
        if self._reader:
            where, record = next(self._reader(path, encoding), ("", {}))
            return where, list(record)
        if lines.suffix_of(path) in formats.SUFFIXES - formats.DELIMITED:
            return formats.read_names(path, encoding)
        self._header = header = self._find_header(known, named, by_number)
        return f"{path}, line {header.line or 1}", header.cells

    def _find_header(self, known: Column, named: Sequence[str], by_number: bool) -> headers.Header:
        opening = headers.take_opening(lines.read_lines(self.path, self._encoding))
        if by_number and not all(map(lines.is_blank, opening)):
            if first := headers.first_line(opening, _USUAL):
                return first
            raise UserError(
                f"{self.path}, line 1: this may be a header or a row. If it is a header, give "
                "--text-field and the other flags a column's name. If not, add a header."
            )
        try:
            header = headers.find_header(opening, [known], str(self.path))
        except MissingColumn:
            first = headers.first_line(opening, _USUAL)
            if first and not first.line and headers.opens_with_data(opening, _USUAL):
                raise self._no_header(opening) from None
            raise
        if not header.cells or any(Column((name,)).among(header.cells) for name in named):
            return header
        if headers.is_a_row(header, opening, known):
            raise self._no_header(opening)
        if rival := headers.rival_above(header, opening, known):
            raise UserError(
                f"{self.path}, line {header.line}: {known.among(header.cells)[0]!r} may name the "
                f"text column, or be a row of a table that starts on line {rival}. "
                "Name the text column with --text-field."
            )
        return header

    def _no_header(self, opening: Sequence[str]) -> UserError:
        """Offers column numbers, and names too, since survey questions look like prose."""
        texts, others = headers.texts_and_others(opening, self._max_texts)
        flags = [f"--text-field {number}" for number in texts]
        flags += [f"--label-field {number}" for number in others[-1:] if not self._verbatim]
        return UserError(
            f"{self.path}, line 1: this table seems to have no header. Name its columns by number, "
            f"as in {' '.join(flags)}, or by name if it has one."
        )

    def _name(self, column: str) -> str:
        """Returns the name of a column that is given by name, or by number from 1."""
        by_number = {str(number): name for number, name in enumerate(self.names, 1)}
        return column if column in self.names else by_number.get(column, column)

    def _require_columns(self) -> None:
        if self._reader is published.read_plain_lines:
            raise UserError(
                f"{self.path} has no header that names a text column, and no entity tags. "
                "If it is a table or CoNLL, end its name in .tsv, .csv or .conll."
            )

    def _has(self, names: tuple[str, ...]) -> bool:
        return bool(Column(names).among(self.names))

    def _texts(self, layout: Layout) -> Sequence[tuple[str, ...]] | None:
        return next((choice for choice in _TEXTS[layout] if all(map(self._has, choice))), None)

    def _choose(self, choice: Sequence[tuple[str, ...]], flag: str = "--text-field") -> list[str]:
        fields = columns.choose([Column(names, flag) for names in choice], self.names, self._where)
        return [str(name) for name in fields]


def _is_among(name: str, names: tuple[str, ...]) -> bool:
    return name.casefold() in names


def _class_name(label: Any, classes: Sequence[str]) -> Any:
    """Returns the name of a class that `datasets` stores as a number, or None for its -1."""
    if isinstance(label, list):
        return [_class_name(item, classes) for item in label]
    return classes[label] if label in range(len(classes)) else None
