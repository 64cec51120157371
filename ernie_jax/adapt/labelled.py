"""The labelled examples of a downstream task: a training set and a dev set."""

import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import orjson
import xxhash

from ernie_jax.adapt import kinds
from ernie_jax.adapt.kinds import labels
from ernie_jax.adapt.kinds.kind import Example, Kind
from ernie_jax.adapt.table import Fields, Row, Table
from ernie_jax.adapt.windows import WORD
from ernie_jax.corpus.hashing import key_of, permutation
from ernie_jax.errors import UserError, require_among
from ernie_jax.io.lines import is_blank
from ernie_jax.io.tables.headers import NUMBERED
from ernie_jax.io.tables.memory import Source, open_source

Item = TypeVar("Item")
_HELD_OUT_SHARE, _MAX_HELD_OUT = 0.05, 256
# For a dev set that is drawn from the training set. A correlation needs two examples.
_DEV_SHARE, _MIN_DEV_GROUPS, _MAX_DEV_GROUPS = 0.1, 2, 2000


@dataclass(frozen=True)
class LabelledData:
    kind: Kind
    fields: Fields
    train: Sequence[Example]
    dev: Sequence[Example]
    skipped: int  # The number of rows with no text.
    respelt: Mapping[str, str] | None = None  # Labels that were read as another spelling.
    left_out: int | None = None  # Training rows dropped for being in the dev set, if checked.

    @classmethod
    def read(
        cls,
        train: Source,
        dev: Source | None,
        kind: str | None,
        texts: Sequence[str],
        label: str | None,
        encoding: str,
        resumed: Kind | None = None,
    ) -> "LabelledData":
        """Reads both sets. The kind and the columns, if not given, are inferred from `train`.

        `resumed` is the kind of a job that is under way, which also fixes its labels' spelling.
        """
        require_among("--kind", kind, (None, *kinds.KINDS))
        # A generator can be read only once, while one Hub name stands for two splits.
        is_same = dev is train and not isinstance(dev, str | Path)
        train = open_source(train, "The training set")
        if dev is not None and not is_same:
            dev = open_source(dev, "The dev set", "validation")
        requested = kinds.KINDS.get(kind or "")
        layout = requested.layout if requested else None
        named = [*texts, *filter(None, [label])]
        table = Table(train, encoding, layout, named)
        fields = table.find(layout, texts, label, scores=requested is kinds.Regression)
        if fields.label in fields.texts:
            raise UserError(f"{fields.label!r} cannot be both a text and the label.")
        rows, skipped = _rows_with_text(table, fields)
        resumed = resumed if resumed and resumed.layout == fields.layout else None
        task = requested or (kinds.KINDS[resumed.name] if resumed else kinds.infer(fields, rows))
        examples = [task.read(row, labelled=True) for row in rows]
        dev_rows = rows if is_same else []
        if dev is not None and not is_same:
            table = Table(dev, encoding, fields.layout, named, fields.texts)
            has_no_header = fields.texts[0].startswith(NUMBERED)
            dev_fields = table.like(fields, texts, label) if has_no_header else table.like(fields)
            dev_rows, dev_skipped = _rows_with_text(table, dev_fields)
            skipped += dev_skipped
        held_out, respelt = [task.read(row, labelled=True) for row in dev_rows], {}
        if task in (kinds.Regression, kinds.Ranking):
            labels.require_one_unit([*rows, *dev_rows])
        if task is kinds.Classification and not resumed:
            respelt = labels.respellings([e.label for e in examples], [e.label for e in held_out])
            examples, held_out = (
                [e._replace(label=respelt.get(e.label, e.label)) for e in split]
                for split in (examples, held_out)
            )
        return cls(task.fit(examples), fields, examples, held_out, skipped, respelt)

    def with_dev_from_train(self, min_per_label: int = 1) -> "LabelledData":
        """Moves a share of the training examples, chosen by a hash of their text, to the dev set.

        Copies of a text move together, as do a ranking query's candidates. A group stays if it
        would leave one of its labels with fewer than `min_per_label` training examples.
        """
        width = 1 if isinstance(self.kind, kinds.Ranking) else None
        keys = [_normalized_texts(example)[:width] for example in self.train]
        groups: dict[tuple[str, ...], list[Any]] = {}
        for key, example in zip(keys, self.train, strict=True):
            groups.setdefault(key, []).extend(_classes(self.kind, example))
        remaining = Counter(label for classes in groups.values() for label in classes)
        target = max(_MIN_DEV_GROUPS, min(_MAX_DEV_GROUPS, int(_DEV_SHARE * len(groups))))
        held_out: set[tuple[str, ...]] = set()
        for key in sorted(groups, key=lambda key: key_of(*key)):
            counts = Counter(groups[key])
            if all(remaining[label] - count >= min_per_label for label, count in counts.items()):
                remaining.subtract(counts)
                held_out.add(key)
            if len(held_out) == target:
                break
        if not _MIN_DEV_GROUPS <= len(held_out) <= len(groups) / 2:
            raise UserError("The training set is too small to hold any of it out. Give --dev.")
        train, dev = (
            [e for key, e in zip(keys, self.train, strict=True) if (key in held_out) == is_dev]
            for is_dev in (False, True)
        )
        return replace(self, train=train, dev=dev)

    def without_dev(self) -> "LabelledData":
        """Drops the training rows whose texts are in the dev set, unless all of them are."""
        held_out = set(map(_normalized_texts, self.dev))
        train = [e for e in self.train if _normalized_texts(e) not in held_out] or self.train
        return replace(self, train=train, left_out=len(self.train) - len(train))

    @cached_property
    def trains_on_dev(self) -> bool:
        """Whether the dev set holds every training example."""
        held_out = set(map(_normalized_texts, self.dev))
        return all(_normalized_texts(example) in held_out for example in self.train)

    def record(self) -> dict[str, Any]:
        """Returns the description of the task that is stored with a tuned model."""
        checksum = xxhash.xxh3_64()
        for examples in (self.train, self.dev):
            checksum.update(
                orjson.dumps([(e.texts, e.label, e.task) for e in examples], default=list)
            )
        return {
            "kind": self.kind.name,
            "method": self.kind.method,
            "settings": asdict(self.kind),
            "outputs": self.kind.outputs,
            "texts": self.fields.texts,
            "data": checksum.hexdigest(),
            "left_out": self.left_out,
        }


def draw_shots(examples: Sequence[Example], count: int, seed: int) -> list[Example]:
    """Returns `count` examples of each label. A larger count includes a smaller one's."""
    by_label: dict[str, list[int]] = {}
    for number in permutation(key_of(seed, "shots"), len(examples)).tolist():
        by_label.setdefault(examples[number].label, []).append(number)
    for label, numbers in by_label.items():
        if len(numbers) < count:
            raise UserError(f"--shots is {count}, but {label!r} has {len(numbers)} example(s).")
    return [examples[n] for n in sorted(n for group in by_label.values() for n in group[:count])]


def hold_out(items: Sequence[Item]) -> list[Item]:
    """Returns a small share of the distinct items, chosen by hash."""
    distinct = sorted(set(items), key=key_of)
    return distinct[: max(1, min(_MAX_HELD_OUT, int(_HELD_OUT_SHARE * len(distinct))))]


def _normalized_texts(example: Example) -> tuple[str, ...]:
    """Returns the texts in one letter case and spacing, since such copies leak answers too."""
    folded = (unicodedata.normalize("NFKC", text).casefold() for text in example.texts)
    return tuple(" ".join(WORD.findall(text)) for text in folded)


def _is_empty(cell: Any) -> bool:
    return cell is None or cell != cell or is_blank(str(cell))


def _classes(kind: Kind, example: Example) -> set[Any]:
    """Returns the example's labels, if the task has a fixed set of them."""
    if isinstance(kind, kinds.Tagging):
        return set(example.label)
    if isinstance(kind, kinds.Answering):
        return {bool(example.label)}  # Whether the question has an answer.
    return {example.label} if isinstance(kind, kinds.Classification | kinds.Ranking) else set()


def _rows_with_text(table: Table, fields: Fields) -> tuple[list[Row], int]:
    """Returns the rows that have text, and how many have none, such as a spreadsheet's totals."""
    rows = list(table.rows(fields))
    kept = [row for row in rows if not all(map(_is_empty, row.texts))]
    if not kept:
        raise UserError(f"{table.name} has no rows with text in {' or '.join(fields.texts)}.")
    return kept, len(rows) - len(kept)
