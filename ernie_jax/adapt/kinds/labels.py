"""What a column of labels means: classes or quantities. Where that is in doubt, the user says."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from ernie_jax.adapt.kinds import cells
from ernie_jax.adapt.table import Row
from ernie_jax.errors import UserError

_TRUTH = {"false": 0, "true": 1}
_FORMULA_ERROR = re.compile(r"#(VALUE!|DIV/0!|REF!|NAME\?|NUM!|NULL!|N/A|SPILL!|#+)|Err:\d+")
_NO_NUMBER = re.compile(r"n\.?/?a\.?|nan|null|none|nil|missing|unknown|-?inf|[-–—.?]+", re.I)
_DECIMAL_COMMA = re.compile(r"\D{0,4}[\d.]+,\d+\D{0,4}")
_WHOLE = re.compile(r"([-+]?\d{1,18})(\.0*)?")
_DECIMAL = re.compile(r"(\d+)\.(\d*[1-9]\d*)")
_SEPARATOR = re.compile(r"\s*[,;|，；、]\s*")
_TOTAL = re.compile(r"((grand )?totals?|sum|合计|总计):?", re.I)
_FEW_CLASSES, _MANY_CLASSES = 5, 20


def are_quantities(rows: Sequence[Row]) -> bool:
    """Whether they are numbers with fractions or units. Gaps and slips among them are refused."""
    names = [cells.name(cells.structure(row.label), row.where) for row in rows]
    counts, wheres = Counter(names), _first_places(names, rows)
    numbers = {name: found for name in counts if (found := cells.quantity(name))}
    measures = any(value % 1 or unit for value, unit in numbers.values())
    is_binary = all(value in (0, 1) for value, _ in numbers.values())
    others = [name for name in counts if name not in numbers and not (is_binary and name in _TRUTH)]
    share = sum(counts[name] for name in others) / len(rows)
    are_gaps = bool(numbers) and all(map(_NO_NUMBER.fullmatch, others))
    is_numeric = are_gaps or share < (0.5 if measures or len(numbers) > _MANY_CLASSES else 0.1)
    for name in others:
        if _FORMULA_ERROR.fullmatch(name):
            raise UserError(
                f"{wheres[name]}: the label {name!r} is a spreadsheet's error. "
                "Mend or remove the row, or give --kind classification if it is a class."
            )
        if is_numeric or _DECIMAL_COMMA.fullmatch(name):
            raise UserError(
                f"{wheres[name]}: the label {name!r} is not a number such as 3 or 3.5. "
                "Mend or remove the row, or give --kind classification if it is a class."
            )
    if others or not measures:
        return False
    if code := _code_among(list(counts)):
        raise UserError(
            f"{wheres[code]}: the label {code!r} is written as a code is, with a zero that a "
            "number would not need. Give --kind classification, or --kind regression."
        )
    return True


def require_classes(rows: Sequence[Row]) -> None:
    """Refuses labels that would make classes which nobody meant."""
    names = [cells.name(row.label, row.where) for row in rows]
    counts, wheres = Counter(names), _first_places(names, rows)
    if several := _list_among(list(counts)):
        raise UserError(
            f"{wheres[several]}: {several!r} looks like several labels, and a row can have only "
            "one. To make each combination a class, give --kind classification."
        )
    spellings: dict[str, str] = {}
    for name, _ in counts.most_common():
        plain = " ".join(unicodedata.normalize("NFKC", name).rstrip(".").split())
        if (usual := spellings.setdefault(plain, name)) != name and _whole(name) is None:
            raise UserError(
                f"{wheres[name]}: the label {name!r} is spelt {usual!r} elsewhere. "
                "Mend it, or give --kind classification if it is another class."
            )
    wholes = {_whole(name) for name in counts}
    are_numbers, lone = None not in wholes, [name for name in counts if counts[name] == 1]
    # Classes that are numbered count up from 0 or 1. Amounts are scattered.
    is_scattered = are_numbers and not wholes <= set(range(2 * len(counts)))
    has_long_tail = is_scattered and len(counts) > _MANY_CLASSES and 5 * len(lone) > len(counts)
    if has_long_tail or len(wholes if are_numbers else counts) > max(_FEW_CLASSES, len(rows) / 2):
        other = "regression" if are_numbers else "generation"
        raise UserError(
            f"{wheres[lone[0]]}: no other row has the label {lone[0]!r}, and {len(rows):,} rows "
            f"have {len(counts):,} labels. Check --label-field, or give --kind {other} or "
            "--kind classification."
        )


def require_no_total(rows: Sequence[Row]) -> None:
    """A sheet's last row, whose one huge label would outweigh all the others."""
    if _TOTAL.fullmatch(cells.text(rows[-1].texts[0], rows[-1].where)):
        *values, last = ((cells.quantity(row.label) or (math.nan,))[0] for row in rows)
        if last > 1 and math.isclose(last, sum(values), rel_tol=1e-3):
            raise UserError(f"{rows[-1].where}: this row is the total of the others. Remove it.")


def require_one_unit(rows: Sequence[Row]) -> None:
    """Beside 12%, 0.5 may be either a half or half a percent."""
    found = [(row, one.unit) for row in rows if (one := cells.quantity(row.label)) and one.value]
    for row, unit in found:
        if unit != found[0][1]:
            raise UserError(
                f"{row.where}: the label {row.label!r} is not in the unit of "
                f"{found[0][0].label!r}. Write every label in one unit."
            )


def respellings(train: Sequence[str], dev: Sequence[str]) -> dict[str, str]:
    """For 01, 1.00 or true, the plainest spelling of that number in the training labels."""
    spellings = list(dict.fromkeys([*train, *dev]))
    if any(map(_DECIMAL.fullmatch, spellings)):
        return {}  # Codes, in which every digit counts.
    values = {name: value for name in spellings if (value := _whole(name)) is not None}
    if not set(values.values()) <= {0, 1}:
        values = {name: value for name, value in values.items() if name not in _TRUTH}
    plainest = sorted(values.keys() & set(train), key=lambda name: (len(name), name), reverse=True)
    usual = {values[name]: name for name in plainest}
    return {name: usual[v] for name, v in values.items() if usual.get(v, name) != name}


def _whole(name: str) -> int | None:
    return int(match[1]) if (match := _WHOLE.fullmatch(name)) else _TRUTH.get(name)


def _first_places(names: Sequence[str], rows: Sequence[Row]) -> dict[str, str]:
    return {name: row.where for name, row in zip(names[::-1], rows[::-1], strict=True)}


def _code_among(names: Sequence[str]) -> str | None:
    """Numbers are padded all alike or not at all, so 1.10 beside 1.2 is a section, as 038.9 is."""
    decimals = [match for name in names if (match := _DECIMAL.fullmatch(name))]
    fewest = min((len(match[2]) for match in decimals), default=0)
    for match in decimals:
        whole, fraction = match.groups()
        if (whole[0] == "0" and whole[1:]) or (fraction[-1] == "0" and len(fraction) > fewest):
            return match[0]
    return None


def _list_among(names: Sequence[str]) -> str | None:
    """One whose parts also stand alone or in other places, as those of "Paris, Texas" do not."""
    parts = {name: _SEPARATOR.split(name) for name in names}
    places: dict[str, set[int | None]] = {}
    for some in parts.values():
        for at, part in enumerate(some):
            places.setdefault(part, set()).add(at if some[1:] else None)
    lists = (name for name, some in parts.items() if some[1:])
    return next((name for name in lists if all(len(places[p]) > 1 for p in parts[name])), None)
