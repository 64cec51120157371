"""A downstream task, from its training file and its dev file."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypeVar

import orjson
import xxhash

from ernie_jax.adapt import kinds
from ernie_jax.adapt.kinds.kind import Example, Kind
from ernie_jax.adapt.table import Fields, Row, Table
from ernie_jax.corpus.hashing import key_of, permutation
from ernie_jax.corpus.lines import is_blank
from ernie_jax.errors import UserError, require_among

Item = TypeVar("Item")
_HELD_OUT, _MOST_HELD_OUT = 0.05, 256


@dataclass(frozen=True)
class Labelled:
    kind: Kind
    fields: Fields
    train: Sequence[Example]
    dev: Sequence[Example]
    skipped: int  # Rows with no text.

    @classmethod
    def read(
        cls,
        train: str | Path,
        dev: str | Path,
        kind: str | None,
        texts: Sequence[str],
        label: str | None,
        encoding: str,
    ) -> "Labelled":
        """What is not given is inferred from the training file."""
        require_among("--kind", kind, (None, *kinds.KINDS))
        asked = kinds.KINDS.get(kind or "")
        layout = asked.layout if asked else None
        table = Table(train, encoding, layout, [*texts, *filter(None, [label])])
        fields = table.find(layout, texts, label, scores=asked is kinds.Regression)
        if fields.label in fields.texts:
            raise UserError(f"{fields.label!r} cannot be both a text and the label.")
        rows, skipped = _rows(table, fields)
        found = asked or kinds.infer(fields, rows)
        examples = [found.read(row, labelled=True) for row in rows]
        table = Table(dev, encoding, fields.layout, fields.texts)
        rows, more = _rows(table, table.like(fields))
        held_out = [found.read(row, labelled=True) for row in rows]
        return cls(found.fit(examples), fields, examples, held_out, skipped + more)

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


def _rows(table: Table, fields: Fields) -> tuple[list[Row], int]:
    """Those with text, and how many have none, as a spreadsheet's totals do."""
    rows = list(table.rows(fields))
    kept = [row for row in rows if any(t is not None and not is_blank(str(t)) for t in row.texts)]
    if not kept:
        raise UserError(f"{table.path} has no rows with text in {' or '.join(fields.texts)}.")
    return kept, len(rows) - len(kept)
