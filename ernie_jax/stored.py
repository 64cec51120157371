"""Reading stored or downloaded descriptions into typed schemas.

Anyone may have written these files. A schema is any type that msgspec takes (a `Struct`, a
dataclass or a `TypedDict`), with `msgspec.Meta` bounds on its fields.
"""

from pathlib import Path
from typing import Annotated, TypeVar

import msgspec

from ernie_jax import files
from ernie_jax.errors import UserError

T = TypeVar("T")

_PART = r"(?!\.\.?(?:/|\Z))[^/\\:\x00-\x1f]+"
_INSIDE = rf"\A{_PART}(?:/{_PART})*\Z"

# A relative path that cannot leave the folder that it is joined to.
FileName = Annotated[str, msgspec.Meta(pattern=_INSIDE, max_length=255)]
Count = Annotated[int, msgspec.Meta(ge=0, le=2**62)]


def read(path: Path, schema: type[T]) -> T:
    """A JSON file's content. A misfit is refused by file and field."""
    return convert(files.read_json(path), schema, path)


def convert(content: object, schema: type[T], where: str | Path) -> T:
    """As `read`, for JSON that is already parsed."""
    try:
        return msgspec.convert(content, schema)
    except msgspec.ValidationError as error:
        why = str(error).replace(f"`str` matching regex {_INSIDE!r}", "a file inside its folder")
        raise UserError(f"{where} cannot be used: {' '.join(why.split())}.") from None
