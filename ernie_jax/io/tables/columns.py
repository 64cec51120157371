"""Finding the wanted columns among those that a table has."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from ernie_jax.errors import UserError
from ernie_jax.io.text import clean

# Each row's location, such as "a.csv, line 3", and its value in each wanted column, or None.
Rows = Iterator[tuple[str, Sequence[Any]]]
# Each row's location, and the whole row by field name.
Records = Iterator[tuple[str, dict[str, Any]]]

_MAX_LISTED, _MAX_LISTED_LENGTH = 30, 40


class Column(NamedTuple):
    names: tuple[str, ...]  # Its possible names. The first is preferred; the others rank equally.
    flag: str = ""  # The flag with which the user can name it.
    required: bool = True

    def among(self, fields: Collection[str]) -> list[str]:
        """Returns the fields that may be this column, in any letter case."""
        for names in (self.names[:1], self.names[1:]):
            folded = {name.casefold() for name in names}
            if matches := [field for field in fields if clean(field).casefold() in folded]:
                return matches
        return []


class MissingColumn(UserError):
    """The table lacks a column that is required."""


def choose(columns: Sequence[Column], fields: Collection[str], where: str) -> list[str | None]:
    """Returns the table's field for each column, or None for an absent optional one."""
    chosen = []
    for column in columns:
        matches = column.among(fields)
        if len(matches) > 1:
            matches = [field for field in matches if field == column.names[0]] or matches
        if column.required and not matches:
            raise missing(columns, fields, where)
        if column.required and len(matches) > 1:
            raise UserError(
                f"{where}: {' or '.join(map(repr, matches))} could be the {column.names[0]}, "
                f"among {_listed(fields)}. {_advice(column) or 'Rename one.'}"
            )
        chosen.append(matches[0] if matches else None)
    return chosen


def select(records: Records, columns: Sequence[Column]) -> Rows:
    """Yields the wanted columns of each record. Records may differ in their fields."""
    fields = None
    for where, record in records:
        if record.keys() != fields:
            fields = record.keys()
            chosen = choose(columns, fields, where)
        yield where, [None if field is None else record[field] for field in chosen]


def class_names_of(feature: Any) -> list[str]:
    """Returns the names of a `datasets.ClassLabel`, or of a list of them, from its JSON form."""
    if not isinstance(feature, dict):
        return []
    return list(map(str, feature.get("names") or ())) or class_names_of(feature.get("feature"))


def has_all(columns: Sequence[Column], fields: Collection[str]) -> bool:
    return all(column.among(fields) for column in columns if column.required)


def missing(columns: Sequence[Column], fields: Collection[str], where: str) -> MissingColumn:
    needed = [column for column in columns if column.required]
    absent = next((column for column in needed if not column.among(fields)), needed[0])
    *others, last = (column.names[0] for column in needed)
    wanted = f"the columns {', '.join(others)} and {last}" if others else f"a column {last!r}"
    advice = _advice(absent) or f"It needs {wanted}."
    return MissingColumn(f"{where}: no {absent.names[0]!r} field among {_listed(fields)}. {advice}")


def _advice(column: Column) -> str:
    return column.flag and f"Name the right one with {column.flag}."


def _listed(fields: Collection[str]) -> list[str]:
    """Shortens the fields for a message, since a file with no header has whole texts there."""
    return [field[:_MAX_LISTED_LENGTH] for field in fields][:_MAX_LISTED]
