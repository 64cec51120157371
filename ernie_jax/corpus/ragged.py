"""Index arithmetic for runs of different lengths laid end to end."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ernie_jax.corpus.hashing import Indices


def offsets_of(lengths: Sequence[int] | NDArray[Any]) -> Indices:
    """Where each run starts, then where the last one ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def owners_of(lengths: Indices) -> Indices:
    """For each element, the run that it belongs to."""
    return np.repeat(np.arange(len(lengths)), lengths)


def ranges(starts: Indices, lengths: Indices) -> Indices:
    """`arange(start, start + length)` for each run, joined."""
    offsets = offsets_of(lengths)
    return np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])
