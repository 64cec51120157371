"""A downstream task, from its training file and its dev file."""

import unicodedata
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

Item = TypeVar("Item")
_HELD_OUT, _MOST_HELD_OUT = 0.05, 256


@dataclass(frozen=True)
class LabelledData:
    kind: Kind
    fields: Fields
    train: Sequence[Example]
    dev: Sequence[Example]
    skipped: int  # Rows with no text.
    respelt: Mapping[str, str] | None = None  # Labels that were read as others.
    left_out: int | None = None  # Training rows that the dev file has too. None if not looked for.

    @classmethod
    def read(
        cls,
        train: str | Path,
        dev: str | Path,
        kind: str | None,
        texts: Sequence[str],
        label: str | None,
        encoding: str,
        settled: Kind | None = None,
    ) -> "LabelledData":
        """What is not given is inferred from the training file.

        A job that is under way may have `settled` the kind and the spelling of its labels.
        """
        require_among("--kind", kind, (None, *kinds.KINDS))
        asked = kinds.KINDS.get(kind or "")
        layout = asked.layout if asked else None
        named = [*texts, *filter(None, [label])]
        table = Table(train, encoding, layout, named)
        fields = table.find(layout, texts, label, scores=asked is kinds.Regression)
        if fields.label in fields.texts:
            raise UserError(f"{fields.label!r} cannot be both a text and the label.")
        rows, skipped = _rows(table, fields)
        settled = settled if settled and settled.layout == fields.layout else None
        found = asked or (kinds.KINDS[settled.name] if settled else kinds.infer(fields, rows))
        examples = [found.read(row, labelled=True) for row in rows]
        table = Table(dev, encoding, fields.layout, named, fields.texts)
        has_no_header = fields.texts[0].startswith(NUMBERED)
        same = table.like(fields, texts, label) if has_no_header else table.like(fields)
        dev_rows, more = _rows(table, same)
        held_out, respelt = [found.read(row, labelled=True) for row in dev_rows], {}
        if found in (kinds.Regression, kinds.Ranking):
            labels.require_one_unit([*rows, *dev_rows])
        if found is kinds.Classification and not settled:
            respelt = labels.respellings([e.label for e in examples], [e.label for e in held_out])
            examples, held_out = (
                [e._replace(label=respelt.get(e.label, e.label)) for e in some]
                for some in (examples, held_out)
            )
        return cls(found.fit(examples), fields, examples, held_out, skipped + more, respelt)

    def without_dev(self) -> "LabelledData":
        """Less the training rows whose texts the dev file has, unless it has them all."""
        held_out = set(map(_identity, self.dev))
        train = [e for e in self.train if _identity(e) not in held_out] or self.train
        return replace(self, train=train, left_out=len(self.train) - len(train))

    @cached_property
    def trains_on_dev(self) -> bool:
        """Whether the dev file is the training file, or holds all of it."""
        held_out = set(map(_identity, self.dev))
        return all(_identity(example) in held_out for example in self.train)

    def record(self) -> dict[str, Any]:
        """What a tuned model keeps of its task."""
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
    """`count` of each label. A larger count adds to a smaller one's."""
    by_label: dict[str, list[int]] = {}
    for number in permutation(key_of(seed, "shots"), len(examples)).tolist():
        by_label.setdefault(examples[number].label, []).append(number)
    for label, numbers in by_label.items():
        if len(numbers) < count:
            raise UserError(f"--shots is {count}, but {label!r} has {len(numbers)} example(s).")
    return [examples[n] for n in sorted(n for some in by_label.values() for n in some[:count])]


def hold_out(items: Sequence[Item]) -> list[Item]:
    """A few of the distinct items, chosen by hash."""
    distinct = sorted(set(items), key=key_of)
    return distinct[: max(1, min(_MOST_HELD_OUT, int(_HELD_OUT * len(distinct))))]


def _identity(example: Example) -> tuple[str, ...]:
    """A copy in another letter case or spacing gives the answer away just as well."""
    folded = (unicodedata.normalize("NFKC", text).casefold() for text in example.texts)
    return tuple(" ".join(WORD.findall(text)) for text in folded)


def _is_empty(cell: Any) -> bool:
    return cell is None or cell != cell or is_blank(str(cell))


def _rows(table: Table, fields: Fields) -> tuple[list[Row], int]:
    """Those with text, and how many have none, as a spreadsheet's totals do."""
    rows = list(table.rows(fields))
    kept = [row for row in rows if not all(map(_is_empty, row.texts))]
    if not kept:
        raise UserError(f"{table.path} has no rows with text in {' or '.join(fields.texts)}.")
    return kept, len(rows) - len(kept)
