"""Dropout from a hash of the seed, the step and the global position.

The masks do not depend on the mesh or on microbatching, and are cheap to recompute.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt32


def scramble(x: UInt32[Array, "..."]) -> UInt32[Array, "..."]:
    """The finalizer of MurmurHash3."""
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


class Noise(NamedTuple):
    """A key for each row."""

    keys: UInt32[Array, " rows"]

    @classmethod
    def for_rows(cls, key: UInt32[Array, ""], rows: Int[Array, " rows"]) -> "Noise":
        return cls(scramble(key + scramble(rows.astype(jnp.uint32))))

    def at(self, site: int) -> "Noise":
        """Independent keys for one place in the model."""
        return Noise(scramble(self.keys + np.uint32((site + 1) * 0x9E3779B9 % 2**32)))


def keeps(
    keys: UInt32[Array, "..."], index: UInt32[Array, "..."], rate: float
) -> Bool[Array, "..."]:
    """Whether the element at `index` within its row survives."""
    return scramble((index * np.uint32(0x9E3779B9)) ^ keys) >= np.uint32(rate * 2**32)


def dropout(
    x: Float[Array, "rows length width"], noise: Noise | None, rate: float
) -> Float[Array, "rows length width"]:
    if noise is None or rate == 0:
        return x
    index = jax.lax.iota(jnp.uint32, x[0].size).reshape(x.shape[1:])
    return jnp.where(keeps(noise.keys[:, None, None], index, rate), x / (1 - rate), 0)
