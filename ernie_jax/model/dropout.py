"""Dropout from a hash of the seed, the step and the global position.

The masks do not depend on the mesh or on microbatching, and are cheap to recompute.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt32

from ernie_jax.data.schema import Batch

_GOLDEN_RATIO = np.uint32(0x9E3779B9)


def scramble(x: UInt32[Array, "..."]) -> UInt32[Array, "..."]:
    """The finalizer of MurmurHash3."""
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


class DropoutRng(NamedTuple):
    """Holds a dropout key for each token."""

    keys: UInt32[Array, "rows length"]

    @classmethod
    def for_rows(
        cls, key: UInt32[Array, ""], rows: Int[Array, " rows"], length: int
    ) -> "DropoutRng":
        row_keys = scramble(key + scramble(rows.astype(jnp.uint32)))
        return cls(scramble(row_keys[:, None] + jax.lax.iota(jnp.uint32, length) * _GOLDEN_RATIO))

    def fold_in(self, site: int) -> "DropoutRng":
        """Returns independent keys for one dropout site in the model."""
        return DropoutRng(scramble(self.keys + np.uint32((site + 1) * int(_GOLDEN_RATIO) % 2**32)))


def dropout_rng(batch: Batch, key: Array | None, length: int | None = None) -> DropoutRng | None:
    return (
        None
        if key is None
        else DropoutRng.for_rows(key, batch.row, length or batch.tokens.shape[1])
    )


def drop(x: Array, keys: UInt32[Array, "..."], indices: UInt32[Array, "..."], rate: float) -> Array:
    """Applies dropout, given each element's token key and its index in the hidden dimension."""
    kept = scramble((indices * _GOLDEN_RATIO) ^ keys) >= np.uint32(rate * 2**32)
    return jnp.where(kept, x * (1 / (1 - rate)), 0)


def dropout(
    x: Float[Array, "rows length width"], rng: DropoutRng | None, rate: float
) -> Float[Array, "rows length width"]:
    if rng is None or rate == 0:
        return x
    # In bfloat16, the scale itself would be rounded and bias every activation.
    indices = jax.lax.iota(jnp.uint32, x.shape[-1])
    return drop(x.astype(jnp.float32), rng.keys[..., None], indices, rate).astype(x.dtype)
