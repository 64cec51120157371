"""Drawing pieces from a whole vocabulary, with a single random number."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

_BLOCK = 128  # The vocabulary is padded to a multiple of this.
_UNIT = 64  # Parts of the space between two draws.


def draw(weights: Float[Array, "... pieces"], uniform: Float[Array, "..."]) -> Int[Array, "..."]:
    """In proportion to `weights`: a block, then a piece in it, which spares a long running sum."""
    blocks = weights.reshape(*weights.shape[:-1], -1, _BLOCK)
    totals = blocks.sum(-1)
    block, left = _locate(totals, uniform * totals.sum(-1))
    within = jnp.take_along_axis(blocks, block[..., None, None], -2)[..., 0, :]
    return block * _BLOCK + _locate(within, left)[0]


def draw_many(logits: Float[Array, " pieces"], count: int, key: Array) -> tuple[Array, Array]:
    """Evenly spaced draws from a random start, and the log of each one's chance of being among them.

    That is infinite for a repeat, so that dividing by the chance leaves the repeat out.
    """
    # In integers, so that every device and every compiler draws the same.
    sizes = jnp.ceil(jax.nn.softmax(logits) * count * _UNIT).astype(jnp.int32)
    ends = sizes.cumsum()
    spacing = -(-ends[-1] // count)
    points = (key % spacing.astype(jnp.uint32)).astype(jnp.int32) + spacing * jnp.arange(count)
    drawn = jnp.searchsorted(ends, points, "right")
    is_new = (jnp.diff(drawn, prepend=-1) > 0) & (drawn < len(sizes))
    drawn = jnp.minimum(drawn, len(sizes) - 1)
    return drawn, jnp.where(is_new, jnp.log(jnp.minimum(1, sizes[drawn] / spacing)), jnp.inf)


def _locate(weights: Array, mass: Array) -> tuple[Array, Array]:
    """The last entry with weight that starts at or before `mass`, and the mass left over."""
    starts = weights.cumsum(-1) - weights
    possible = (weights > 0) & (starts <= mass[..., None])
    at = jnp.where(possible, jnp.arange(weights.shape[-1]), 0).max(-1)
    return at, mass - jnp.take_along_axis(starts, at[..., None], -1)[..., 0]
