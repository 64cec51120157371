"""Converting our paths to the kind that Orbax takes."""

from collections.abc import Iterator
from pathlib import Path
from typing import Self

from etils import epath
from etils.epath import gpath

from ernie_jax.io import files


class _Literal(gpath.PosixGPath):
    """A path whose own name is no pattern. In "proj [v2]", epath's `glob` would find nothing."""

    def glob(self, pattern: str) -> Iterator[Self]:
        return (type(self)(found) for found in Path(self).glob(pattern))


def orbax_path(path: Path) -> epath.Path:
    return epath.Path(str(path)) if files.is_remote(path) else _Literal(path.resolve())
