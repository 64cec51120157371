"""Arrays with a description and a format version, in one safetensors file."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from ernie_jax import files
from ernie_jax.errors import UserError

_ABOUT = "about"


def write(path: Path, arrays: dict[str, np.ndarray], about: Any, version: int) -> None:
    described = json.dumps({"version": version, _ABOUT: about}).encode()
    arrays = arrays | {_ABOUT: np.frombuffer(described, np.uint8)}
    content = safetensors.numpy.save({n: np.ascontiguousarray(x) for n, x in arrays.items()})
    files.write_bytes(path, content)


def read(path: Path, key: str, version: int) -> tuple[dict[str, np.ndarray], Any]:
    """`key` names an array that a file of this kind has."""
    try:
        arrays = safetensors.numpy.load(files.read_bytes(path))
        described, _ = json.loads(arrays.pop(_ABOUT).tobytes()), arrays[key]
    except (safetensors.SafetensorError, KeyError, ValueError):
        raise UserError(f"{path} is damaged, or is not a {key} file of ours.") from None
    if described["version"] != version:
        raise UserError(f"{path} was written by a later ernie_jax. Upgrade ernie_jax.")
    return arrays, described[_ABOUT]
