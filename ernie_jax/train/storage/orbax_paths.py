"""Our paths, as Orbax needs them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Self

from etils import epath
from etils.epath import gpath

from ernie_jax.io import files


class _Literal(gpath.PosixGPath):
    """epath takes a folder's own name for a pattern, so in "proj [v2]" it would find nothing."""

    def glob(self, pattern: str) -> Iterator[Self]:
        return (type(self)(found) for found in Path(self).glob(pattern))


def orbax_path(path: Path) -> epath.Path:
    return epath.Path(str(path)) if files.is_remote(path) else _Literal(path.resolve())
