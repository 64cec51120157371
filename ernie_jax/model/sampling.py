"""Drawing one piece from a whole vocabulary, with a single random number."""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

_BLOCK = 128  # The vocabulary is padded to a multiple of this.


def draw(weights: Float[Array, "... pieces"], uniform: Float[Array, "..."]) -> Int[Array, "..."]:
    """In proportion to `weights`: a block, then a piece in it, which spares a long running sum."""
    blocks = weights.reshape(*weights.shape[:-1], -1, _BLOCK)
    totals = blocks.sum(-1)
    block, left = _locate(totals, uniform * totals.sum(-1))
    within = jnp.take_along_axis(blocks, block[..., None, None], -2)[..., 0, :]
    return block * _BLOCK + _locate(within, left)[0]


def _locate(weights: Array, mass: Array) -> tuple[Array, Array]:
    """The last entry with weight that starts at or before `mass`, and the mass left over."""
    starts = weights.cumsum(-1) - weights
    possible = (weights > 0) & (starts <= mass[..., None])
    at = jnp.where(possible, jnp.arange(weights.shape[-1]), 0).max(-1)
    return at, mass - jnp.take_along_axis(starts, at[..., None], -1)[..., 0]
