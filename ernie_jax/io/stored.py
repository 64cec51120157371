"""Validating stored or downloaded JSON against typed schemas.

These files are untrusted. A schema is any type that msgspec accepts (a `Struct`, a
dataclass or a `TypedDict`), with `msgspec.Meta` bounds on its fields.
"""

import dataclasses
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_type_hints

import msgspec

from ernie_jax.errors import UserError
from ernie_jax.io import files

T = TypeVar("T")

_PATH_COMPONENT = r"(?!\.\.?(?:/|\Z))[^/\\:\x00-\x1f]+"
_INSIDE = rf"\A{_PATH_COMPONENT}(?:/{_PATH_COMPONENT})*\Z"

# A relative path that cannot leave the folder that it is joined to.
FileName = Annotated[str, msgspec.Meta(pattern=_INSIDE, max_length=255)]
Count = Annotated[int, msgspec.Meta(ge=0, le=2**62)]
Number = Annotated[float, msgspec.Meta(ge=-1e300, le=1e300)]  # Excludes NaN and infinity.
Name = Annotated[str, msgspec.Meta(max_length=10_000)]
_BOUNDED: dict[Any, Any] = {int: Count, float: Number, str: Name}
_BOUNDED |= {plain | None: bounded | None for plain, bounded in _BOUNDED.items()}


def fields_of(cls: type, optional: Collection[str] = (), **overrides: Any) -> Any:
    """Returns a schema for a dataclass's `asdict`: all of its fields, bounded, and no others."""
    hints = get_type_hints(cls)
    types = {f.name: _BOUNDED.get(hints[f.name], hints[f.name]) for f in dataclasses.fields(cls)}
    fields = [(n, t, None) if n in optional else (n, t) for n, t in (types | overrides).items()]
    return msgspec.defstruct(cls.__name__, fields, kw_only=True, forbid_unknown_fields=True)


def read(path: Path, schema: type[T]) -> T:
    """Reads and validates a JSON file. An error names the file and the field."""
    return convert(files.read_json(path), schema, path)


def convert(content: object, schema: type[T], where: str | Path, at: str = "$") -> T:
    """Validates parsed JSON. Errors name the file `where`, and `at`, the content's JSON path."""
    try:
        return msgspec.convert(content, schema)
    except msgspec.ValidationError as error:
        reason = str(error).replace(f"`str` matching regex {_INSIDE!r}", "a file inside its folder")
        reason += " - at `$`" * (at != "$" and "`$" not in reason)
        raise invalid_file(where, " ".join(reason.replace("`$", f"`{at}").split())) from None


def invalid_file(where: str | Path, why: str) -> UserError:
    return UserError(f"{where} cannot be used: {why.rstrip('.')}.")


@contextmanager
def errors_from(where: str | Path) -> Iterator[None]:
    """Adds the file name `where` to a `UserError` raised while checking values read from it."""
    try:
        yield
    except UserError as error:
        raise invalid_file(where, str(error)) from None
