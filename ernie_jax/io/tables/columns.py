"""Finding the wanted columns among those that a table has."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from ernie_jax.errors import UserError
from ernie_jax.io.text import clean

# Each row's file and line, and a value for each wanted column: None if the table lacks it.
Rows = Iterator[tuple[str, Sequence[Any]]]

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
