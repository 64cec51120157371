"""Reading stored or downloaded descriptions into typed schemas.

Anyone may have written these files. A schema is any type that msgspec takes (a `Struct`, a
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

_PART = r"(?!\.\.?(?:/|\Z))[^/\\:\x00-\x1f]+"
_INSIDE = rf"\A{_PART}(?:/{_PART})*\Z"

# A relative path that cannot leave the folder that it is joined to.
FileName = Annotated[str, msgspec.Meta(pattern=_INSIDE, max_length=255)]
Count = Annotated[int, msgspec.Meta(ge=0, le=2**62)]
Number = Annotated[float, msgspec.Meta(ge=-1e300, le=1e300)]  # So neither NaN nor infinite.
Name = Annotated[str, msgspec.Meta(max_length=10_000)]
_BOUNDED: dict[Any, Any] = {int: Count, float: Number, str: Name}
_BOUNDED |= {plain | None: bounded | None for plain, bounded in _BOUNDED.items()}


def fields_of(cls: type, optional: Collection[str] = (), **narrower: Any) -> Any:
    """The schema of a dataclass as `asdict` gives it: all its fields, bounded, and no others."""
    hints = get_type_hints(cls)
    types = {f.name: _BOUNDED.get(hints[f.name], hints[f.name]) for f in dataclasses.fields(cls)}
    fields = [(n, t, None) if n in optional else (n, t) for n, t in (types | narrower).items()]
    return msgspec.defstruct(cls.__name__, fields, kw_only=True, forbid_unknown_fields=True)


def read(path: Path, schema: type[T]) -> T:
    """A JSON file's content. A misfit is refused by file and field."""
    return convert(files.read_json(path), schema, path)


def convert(content: object, schema: type[T], where: str | Path, at: str = "$") -> T:
    """As `read`, for JSON that is already parsed, or for its part `at` that field."""
    try:
        return msgspec.convert(content, schema)
    except msgspec.ValidationError as error:
        why = str(error).replace(f"`str` matching regex {_INSIDE!r}", "a file inside its folder")
        why += " - at `$`" * (at != "$" and "`$" not in why)
        raise misfit(where, " ".join(why.replace("`$", f"`{at}").split())) from None


def misfit(where: str | Path, why: str) -> UserError:
    return UserError(f"{where} cannot be used: {why.rstrip('.')}.")


@contextmanager
def blaming(where: str | Path) -> Iterator[None]:
    """For a class's own checks of values that came from that file."""
    try:
        yield
    except UserError as error:
        raise misfit(where, str(error)) from None
