"""Finding the wanted columns among those that a table has."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from ernie_jax.errors import UserError
from ernie_jax.io.text import clean

# Each row's location, such as "a.csv, line 3", and its value in each wanted column, or None.
Rows = Iterator[tuple[str, Sequence[Any]]]
# Each row's location, and the whole row by field name.
Records = Iterator[tuple[str, dict[str, Any]]]

_MOST_LISTED, _LONGEST_LISTED = 30, 40


class Column(NamedTuple):
    names: tuple[str, ...]  # The first is taken before the others, which are equals.
    flag: str = ""  # The flag that names it.
    required: bool = True

    def among(self, fields: Collection[str]) -> list[str]:
        """The fields that may be this column, in any letter case."""
        for names in (self.names[:1], self.names[1:]):
            folded = {name.casefold() for name in names}
            if found := [field for field in fields if clean(field).casefold() in folded]:
                return found
        return []


class MissingColumn(UserError):
    """The table is not of the kind that was wanted."""


def choose(columns: Sequence[Column], fields: Collection[str], where: str) -> list[str | None]:
    """The field for each column."""
    chosen = []
    for column in columns:
        found = column.among(fields)
        if len(found) > 1:
            found = [field for field in found if field == column.names[0]] or found
        if column.required and not found:
            raise missing(columns, fields, where)
        if column.required and len(found) > 1:
            raise UserError(
                f"{where}: {' or '.join(map(repr, found))} could be the {column.names[0]}, "
                f"among {_listed(fields)}. {_advice(column) or 'Rename one.'}"
            )
        chosen.append(found[0] if found else None)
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
    """A file with no header has prose here."""
    return [field[:_LONGEST_LISTED] for field in fields][:_MOST_LISTED]
