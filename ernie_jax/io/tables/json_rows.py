"""Reading the rows of JSON Lines files, and of JSON arrays of any length."""

import itertools
import json
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import orjson

from ernie_jax.errors import UserError
from ernie_jax.io import lines as text
from ernie_jax.io.tables.columns import Column, Rows, select

_Values = Iterator[tuple[str, Any]]
_Loads = Callable[[str], Any]

_NOT_LINES = re.compile(r"\s*(\[\s*(\{|$)|\{\s*$)")
# The group is atomic, or a long line that does not close would take quadratic time.
_JSON = re.compile(r'\s*(\{[ \t]*"(?>.*?":).*\}[ \t]*(\n|\Z)|\[\s*\{\s*")')
_SPACE = re.compile(r"\s*")
_STRING_OR_NONSTANDARD = re.compile(
    r'("(?:[^"\\]++|\\.?)*+"?)|(?<![\d.])(-?\d{300,}+)(?![.eE])|NaN|-?Infinity'
)
_DECODER = json.JSONDecoder(parse_int=str)  # It only finds where a value ends.
_VERBATIM = json.JSONDecoder(
    parse_float=lambda s: float(s) if repr(float(s)) == s else s,
    parse_int=lambda s: int(s) if len(s) < 300 and s != "-0" else s,
    parse_constant=lambda _: None,
)
_CHARACTERS_A_READ = 1 << 20
# An error this near the end of what has been read may be a word or an escape cut short.
_MAX_LITERAL_LENGTH = 16


def looks_like_json(opening: Sequence[str]) -> bool:
    """Returns whether a file starts as JSON does, for when its suffix does not say."""
    return bool(_JSON.match("".join(itertools.islice(filter(str.strip, opening), 3))))


def read_json(path: Path, columns: Sequence[Column], encoding: str, verbatim: bool = False) -> Rows:
    return select(read_objects(path, encoding, columns[0].names[0], verbatim), columns)


def read_objects(path: Path, encoding: str, field: str = "text", verbatim: bool = False) -> _Values:
    """Yields each object. With `verbatim`, numbers keep their spelling, as they may be ids."""
    for where, row in _values(path, encoding, field, _verbatim if verbatim else _loads):
        if not isinstance(row, dict):
            kind = "a JSON array; " if isinstance(row, list) else ""
            raise UserError(f'{where}: {kind}expected an object such as {{"text": "..."}}.')
        yield where, row


def _loads(source: str) -> Any:
    try:
        return orjson.loads(source)
    except orjson.JSONDecodeError:
        return orjson.loads(_STRING_OR_NONSTANDARD.sub(_as_json, source))


def _verbatim(source: str) -> Any:
    """Validates with orjson but decodes with `json`, which keeps integers past 64 bits exact."""
    _loads(source)
    return _VERBATIM.decode(source)


def _as_json(match: re.Match[str]) -> str:
    """Rewrites what orjson refuses: NaN and Infinity, and integers beyond a float's range."""
    return match[1] or (f'"{match[2]}"' if match[2] else "null")


def _values(path: Path, encoding: str, field: str, loads: _Loads) -> _Values:
    """Yields each value. A bare string in an array becomes a row with only `field`."""
    lines = text.read_lines(path, encoding, whole=False)
    number, line = next((pair for pair in enumerate(lines, 1) if pair[1].strip()), (0, ""))
    if not line:
        return iter(())
    lines = itertools.chain([line], lines)
    if _NOT_LINES.match(line) or (text.suffix_of(path) == ".json" and re.match(r"\s*\[", line)):
        values = _Scanner(lines, str(path), number, loads).values()
        return ((where, {field: v} if isinstance(v, str) else v) for where, v in values)
    return _json_lines(lines, str(path), number, loads)


def _json_lines(lines: Iterator[str], name: str, first: int, loads: _Loads) -> _Values:
    for number, line in enumerate(lines, first):
        where = f"{name}, line {number}"
        if len(line) > text.MAX_CHARACTERS:
            raise text.too_long(where)
        try:
            yield where, loads(line)
        except (orjson.JSONDecodeError, RecursionError) as error:
            if not text.is_blank(line):
                cause = getattr(error, "msg", error)
                raise UserError(f"{where}: not one JSON object a line ({cause}).") from None


class _Scanner:
    """Decodes one value at a time. ijson gives no lines, refuses NaN and bounds no string."""

    def __init__(self, lines: Iterator[str], name: str, line: int, loads: _Loads) -> None:
        self._lines, self._name, self._line, self._loads = lines, name, line, loads
        self._text, self._position = "", 0

    def values(self) -> _Values:
        """Yields the items of an array, or else the objects that follow one another."""
        if not self._skip("["):
            while self._peek():
                yield self._where(), self._value()
            return
        for item in itertools.count(1):
            if self._skip("]"):
                break
            where = f"{self._where()}, item {item}"
            yield where, self._value()
            if not self._skip(",") and self._peek() != "]":
                raise UserError(f"{self._where()}: expected ',' or ']' after item {item}.")
        if self._peek():
            raise UserError(f"{self._where()}: more follows the array; expected one, of objects.")

    def _value(self) -> Any:
        while True:
            try:
                end = _DECODER.raw_decode(self._text, self._position)[1]
                self._require_short(end)
                # Decoded again, since `json` lets half a surrogate pair through.
                value = self._loads(self._text[self._position : end])
            except (orjson.JSONDecodeError, RecursionError) as error:
                raise UserError(f"{self._where()}: not JSON ({error.args[0]}).") from None
            except json.JSONDecodeError as error:
                near_end = len(self._text) - error.pos < _MAX_LITERAL_LENGTH
                if near_end or error.msg.startswith("Unterminated string"):
                    self._require_short(len(self._text))
                    if self._read_more():
                        continue
                self._move_to(error.pos)
                raise UserError(f"{self._where()}: not JSON ({error.msg}).") from None
            self._move_to(end)
            return value

    def _peek(self) -> str:
        """Returns the next character that is not a space, or "" at the end of the file."""
        while True:
            self._move_to(_SPACE.match(self._text, self._position).end())  # type: ignore[union-attr]
            if self._position < len(self._text) or not self._read_more():
                return self._text[self._position : self._position + 1]

    def _skip(self, character: str) -> bool:
        is_next = self._peek() == character
        self._position += is_next
        return is_next

    def _read_more(self) -> bool:
        """Doubles the buffer, so that a long value is not scanned many times."""
        more = text.take(self._lines, max(_CHARACTERS_A_READ, len(self._text) - self._position))
        if more:
            self._text, self._position = "".join([self._text[self._position :], *more]), 0
        return bool(more)

    def _move_to(self, position: int) -> None:
        self._line += self._text.count("\n", self._position, position)
        self._position = position

    def _require_short(self, end: int) -> None:
        if end - self._position > text.MAX_CHARACTERS:
            raise text.too_long(self._where())

    def _where(self) -> str:
        return f"{self._name}, line {self._line}"
