"""Deciding whether labels are classes or quantities. If that is unclear, the user must say."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from ernie_jax.adapt.kinds import cells
from ernie_jax.adapt.table import Row
from ernie_jax.errors import UserError

_BOOLS = {"false": 0, "true": 1}
_FORMULA_ERROR = re.compile(r"#(VALUE!|DIV/0!|REF!|NAME\?|NUM!|NULL!|N/A|SPILL!|#+)|Err:\d+")
_NO_NUMBER = re.compile(r"n\.?/?a\.?|nan|null|none|nil|missing|unknown|-?inf|[-–—.?]+", re.I)
_DECIMAL_COMMA = re.compile(r"\D{0,4}[\d.]+,\d+\D{0,4}")
_INTEGER = re.compile(r"([-+]?\d{1,18})(\.0*)?")
_DECIMAL = re.compile(r"(\d+)\.(\d*[1-9]\d*)")
_SEPARATOR = re.compile(r"\s*[,;|，；、]\s*")
_TOTAL = re.compile(r"((grand )?totals?|sum|合计|总计):?", re.I)
_FEW_CLASSES, _MANY_CLASSES = 5, 20


def are_quantities(rows: Sequence[Row]) -> bool:
    """Returns whether labels have fractions or units. Gaps and typos among numbers are errors."""
    names = [cells.name(cells.structure(row.label), row.where) for row in rows]
    counts, where_of = Counter(names), _first_locations(names, rows)
    numbers = {name: quantity for name in counts if (quantity := cells.quantity(name))}
    is_measure = any(value % 1 or unit for value, unit in numbers.values())
    is_binary = all(value in (0, 1) for value, _ in numbers.values())
    others = [name for name in counts if name not in numbers and not (is_binary and name in _BOOLS)]
    fraction = sum(counts[name] for name in others) / len(rows)
    are_gaps = bool(numbers) and all(map(_NO_NUMBER.fullmatch, others))
    is_numeric = are_gaps or fraction < (0.5 if is_measure or len(numbers) > _MANY_CLASSES else 0.1)
    for name in others:
        if _FORMULA_ERROR.fullmatch(name):
            raise UserError(
                f"{where_of[name]}: the label {name!r} is a spreadsheet's error. "
                "Fix or remove the row, or give --kind classification if it is a class."
            )
        if is_numeric or _DECIMAL_COMMA.fullmatch(name):
            raise UserError(
                f"{where_of[name]}: the label {name!r} is not a number such as 3 or 3.5. "
                "Fix or remove the row, or give --kind classification if it is a class."
            )
    if others or not is_measure:
        return False
    if code := _find_code(list(counts)):
        raise UserError(
            f"{where_of[code]}: the label {code!r} is written as a code is, with a zero that a "
            "number would not need. Give --kind classification, or --kind regression."
        )
    return True


def require_classes(rows: Sequence[Row]) -> None:
    """Rejects labels that would create unintended classes."""
    names = [cells.name(row.label, row.where) for row in rows]
    counts, where_of = Counter(names), _first_locations(names, rows)
    if several := _find_list(list(counts)):
        raise UserError(
            f"{where_of[several]}: {several!r} looks like several labels, and a row can have only "
            "one. To make each combination a class, give --kind classification."
        )
    spellings: dict[str, str] = {}
    for name, _ in counts.most_common():
        plain = " ".join(unicodedata.normalize("NFKC", name).rstrip(".").split())
        if (canonical := spellings.setdefault(plain, name)) != name and _as_integer(name) is None:
            raise UserError(
                f"{where_of[name]}: the label {name!r} is spelt {canonical!r} elsewhere. "
                "Fix it, or give --kind classification if it is another class."
            )
    integers = {_as_integer(name) for name in counts}
    are_numbers, rare = None not in integers, [name for name in counts if counts[name] == 1]
    # Numbered classes count up from 0 or 1, whereas amounts are scattered.
    is_scattered = are_numbers and not integers <= set(range(2 * len(counts)))
    has_long_tail = is_scattered and len(counts) > _MANY_CLASSES and 5 * len(rare) > len(counts)
    if has_long_tail or len(integers if are_numbers else counts) > max(_FEW_CLASSES, len(rows) / 2):
        other = "regression" if are_numbers else "generation"
        raise UserError(
            f"{where_of[rare[0]]}: no other row has the label {rare[0]!r}, and {len(rows):,} rows "
            f"have {len(counts):,} labels. Check --label-field, or give --kind {other} or "
            "--kind classification."
        )


def require_no_total(rows: Sequence[Row]) -> None:
    """Rejects a spreadsheet's final row of totals, whose huge label would outweigh the others."""
    if _TOTAL.fullmatch(cells.text(rows[-1].texts[0], rows[-1].where)):
        *values, last = ((cells.quantity(row.label) or (math.nan,))[0] for row in rows)
        if last > 1 and math.isclose(last, sum(values), rel_tol=1e-3):
            raise UserError(f"{rows[-1].where}: this row is the total of the others. Remove it.")


def require_one_unit(rows: Sequence[Row]) -> None:
    """Rejects labels in mixed units: next to 12%, 0.5 may mean a half or half a percent."""
    units = [(row, q.unit) for row in rows if (q := cells.quantity(row.label)) and q.value]
    for row, unit in units:
        if unit != units[0][1]:
            raise UserError(
                f"{row.where}: the label {row.label!r} is not in the unit of "
                f"{units[0][0].label!r}. Write every label in one unit."
            )


def respellings(train: Sequence[str], dev: Sequence[str]) -> dict[str, str]:
    """Maps labels such as 01, 1.00 or true to that number's shortest spelling in `train`."""
    spellings = list(dict.fromkeys([*train, *dev]))
    if any(map(_DECIMAL.fullmatch, spellings)):
        return {}  # These are codes, in which every digit counts.
    values = {name: value for name in spellings if (value := _as_integer(name)) is not None}
    if not set(values.values()) <= {0, 1}:
        values = {name: value for name, value in values.items() if name not in _BOOLS}
    by_length = sorted(values.keys() & set(train), key=lambda name: (len(name), name), reverse=True)
    canonical = {values[name]: name for name in by_length}
    return {name: canonical[v] for name, v in values.items() if canonical.get(v, name) != name}


def _as_integer(name: str) -> int | None:
    return int(match[1]) if (match := _INTEGER.fullmatch(name)) else _BOOLS.get(name)


def _first_locations(names: Sequence[str], rows: Sequence[Row]) -> dict[str, str]:
    return {name: row.where for name, row in zip(names[::-1], rows[::-1], strict=True)}


def _find_code(names: Sequence[str]) -> str | None:
    """Returns a label with zeros that mark it as a code, such as 038.9, or 1.10 next to 1.2."""
    decimals = [match for name in names if (match := _DECIMAL.fullmatch(name))]
    fewest = min((len(match[2]) for match in decimals), default=0)
    for match in decimals:
        whole, fraction = match.groups()
        if (whole[0] == "0" and whole[1:]) or (fraction[-1] == "0" and len(fraction) > fewest):
            return match[0]
    return None


def _find_list(names: Sequence[str]) -> str | None:
    """Returns a label whose parts also occur alone or in other positions, unlike "Paris, Texas"."""
    parts = {name: _SEPARATOR.split(name) for name in names}
    positions: dict[str, set[int | None]] = {}
    for items in parts.values():
        for at, part in enumerate(items):
            positions.setdefault(part, set()).add(at if items[1:] else None)
    lists = (name for name, items in parts.items() if items[1:])
    return next((name for name in lists if all(len(positions[p]) > 1 for p in parts[name])), None)
