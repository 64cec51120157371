"""Hashing, and stateless random numbers derived from hashes.

Nothing here keeps state, so a draw depends only on its key: not on the order of calls, the
number of workers or the version of NumPy.
"""

from typing import Any

import numba
import numpy as np
import xxhash
from numba.extending import register_jitable
from numpy.typing import NDArray

Keys = NDArray[np.uint64]
Indices = NDArray[np.int64]

# Loops release the GIL so that loader threads run beside the training loop.
kernel = numba.njit(cache=True, nogil=True)


def key_of(*parts: object) -> int:
    """Returns a 64-bit key derived from strings and integers."""
    return xxhash.xxh3_64_intdigest("\0".join(map(str, parts)).encode())


@register_jitable
def mix(key: Any, value: Any) -> Any:
    """Folds `value` into `key` (SplitMix64). Takes uint64 arrays, or scalars in a kernel."""
    x = key + (value + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


@register_jitable
def fraction(key: Any) -> Any:
    """Maps a key to a uniform number in [0, 1)."""
    return (key >> np.uint64(11)) * 2.0**-53


def split(key: int, count: int) -> Keys:
    keys: Keys = mix(np.uint64(key), np.arange(count, dtype=np.uint64))
    return keys


def uniform(key: int, count: int) -> NDArray[np.float64]:
    numbers: NDArray[np.float64] = fraction(split(key, count))
    return numbers


def below(key: int, limits: Indices) -> Indices:
    """Returns one random integer in [0, limit) for each limit."""
    return (uniform(key, len(limits)) * limits).astype(np.int64)


def permutation(key: int, count: int) -> Indices:
    # SplitMix64 is a bijection, so there are no ties for the sort to break.
    return np.argsort(split(key, count))


@kernel
def factorize(keys: Keys) -> tuple[Indices, Indices]:
    """Returns a dense id for each hash, in order of appearance, and each id's first index."""
    size = 1
    while size < 2 * len(keys):
        size *= 2
    table = np.full(size, -1, np.int32)
    ids = np.empty(len(keys), np.int64)
    first_indices = np.empty(len(keys), np.int64)
    distinct = np.empty(len(keys), np.uint64)
    count = 0
    for i in range(len(keys)):
        slot = np.int64(keys[i] & np.uint64(size - 1))
        while table[slot] >= 0 and distinct[table[slot]] != keys[i]:
            slot = (slot + 1) & (size - 1)
        if table[slot] < 0:
            table[slot], first_indices[count], distinct[count] = count, i, keys[i]
            count += 1
        ids[i] = table[slot]
    return ids, first_indices[:count]
