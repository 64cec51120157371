"""Parsing a table's cells as texts, labels, numbers and lists, whatever the file's format."""

import ast
import math
import re
from contextlib import suppress
from typing import Any, NamedTuple

from ernie_jax.errors import UserError
from ernie_jax.io.text import clean

_ITEM = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|-?\d++""")
# NumPy prints a list without commas, which Python would read as one concatenated string.
_FROM_NUMPY = re.compile(rf"\[(?:\s*+(?:{_ITEM.pattern}))*+\s*\]")
_CURRENCY = r"(?:[A-Z]{0,2}\$|[€£¥₹₩￥元]|USD|EUR|GBP|CNY|RMB)"
# One comma alone may be a decimal comma, so it is read only after a currency that never has one.
_QUANTITY = re.compile(
    rf"(?P<sign>[-+]?)(?P<before>{_CURRENCY})? ?(?P<digits>-?(?:\d*\.?\d+"
    r"|\d{1,3}(?:,\d{3})+\.\d+|\d{1,3}(?:,\d{3}){2,}|(?<=[$£¥￥])\d{1,3},\d{3}))"
    rf" ?(?P<after>[%％]|{_CURRENCY})?"
)


class Quantity(NamedTuple):
    value: float
    unit: str = ""


def text(value: Any, where: str) -> str:
    if isinstance(value, list | dict | bytes):
        raise UserError(f"{where}: expected a text, not a {type(value).__name__}.")
    return "" if value is None or value != value else clean(str(value))


def name(value: Any, where: str) -> str:
    """Returns a label in one spelling, since formats write integers and booleans differently."""
    if isinstance(value, list | dict):
        raise UserError(f"{where}: expected one label, not a {type(value).__name__}.")
    label = text(value, where)
    if not label:
        raise UserError(f"{where}: the label is missing.")
    if label.lower() in ("true", "false"):
        return label.lower()
    return label[:-2] if label.endswith(".0") and label[:-2].lstrip("-").isdecimal() else label


def number(value: Any) -> float | None:
    with suppress(TypeError, ValueError):
        parsed = float(clean(value) if isinstance(value, str) else value)
        return parsed if math.isfinite(parsed) else None
    return None


def quantity(value: Any) -> Quantity | None:
    """Parses a number, a percentage or a price, and keeps the unit in which it is written."""
    if (plain := number(value)) is not None:
        return Quantity(plain)
    match = isinstance(value, str) and _QUANTITY.fullmatch(clean(value).replace("\u2212", "-"))
    if not match or (plain := number(match["sign"] + match["digits"].replace(",", ""))) is None:
        return None
    return Quantity(plain, (match["before"] or "") + (match["after"] or ""))


def structure(value: Any) -> Any:
    """Parses a list or dict that Python or NumPy printed into a CSV cell. This runs no code."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            if _FROM_NUMPY.fullmatch(value.strip()):
                return list(map(ast.literal_eval, _ITEM.findall(value)))
            return ast.literal_eval(value.strip())
    return value
