"""Arrays with JSON metadata and a format version, in one safetensors file."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from ernie_jax.errors import UserError
from ernie_jax.io import files, stored

_METADATA_KEY = "about"


def write(path: Path, arrays: dict[str, np.ndarray], about: Any, version: int) -> None:
    header = json.dumps({"version": version, _METADATA_KEY: about}).encode()
    arrays = arrays | {_METADATA_KEY: np.frombuffer(header, np.uint8)}
    content = safetensors.numpy.save({n: np.ascontiguousarray(x) for n, x in arrays.items()})
    files.write_bytes(path, content)


def read(path: Path, key: str, version: int, schema: Any) -> tuple[np.ndarray, Any]:
    """Returns the matrix stored under `key`, and the metadata validated against `schema`."""
    try:
        arrays = safetensors.numpy.load(files.read_bytes(path))
        header, matrix = json.loads(arrays[_METADATA_KEY].tobytes()), arrays[key]
        stored_version, about = header["version"], header[_METADATA_KEY]
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError, RecursionError):
        raise UserError(f"{path} is damaged, or is not a {key} file of ours.") from None
    if stored_version != version:
        raise UserError(f"{path} was written by a later ernie_jax. Upgrade ernie_jax.")
    if matrix.ndim != 2 or matrix.dtype.kind != "f" or not np.isfinite(matrix).all():
        raise stored.invalid_file(path, f"Expected a matrix of finite numbers - at `{key}`")
    return matrix, stored.convert(about, schema, path)
