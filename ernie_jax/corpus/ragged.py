"""Index arithmetic for ragged arrays: runs of different lengths, stored end to end."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ernie_jax.corpus.hashing import Indices


def offsets_of(lengths: Sequence[int] | NDArray[Any]) -> Indices:
    """Returns the start of each run, followed by the end of the last."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def run_ids(lengths: Indices) -> Indices:
    """Returns, for each element, the index of the run that it belongs to."""
    return np.repeat(np.arange(len(lengths)), lengths)


def ranges(starts: Indices, lengths: Indices) -> Indices:
    """Returns the concatenation of `arange(start, start + length)` for each run."""
    offsets = offsets_of(lengths)
    return np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])
