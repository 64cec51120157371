"""Drawing pieces from a whole vocabulary, with a single random number."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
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


class Candidates(NamedTuple):
    """The pieces that stand in for the vocabulary in a sampled softmax."""

    pieces: Int[Array, " count"]
    # The log of each one's chance of being among them. It is infinite for a repeat, so that
    # dividing by the chance leaves the repeat out.
    log_inclusion: Float[Array, " count"]


def draw_candidates(token_counts: np.ndarray, count: int, key: Array) -> Candidates:
    """Evenly spaced draws from a random start. They are in integers, so every device agrees."""
    weights = np.sqrt(token_counts + 1)  # The root gives the rare pieces enough turns.
    sizes = np.ceil(weights / weights.sum() * count * _UNIT).astype(np.int32)
    spacing = -(-int(sizes.sum()) // count)
    points = (key % spacing).astype(jnp.int32) + spacing * jnp.arange(count)
    drawn = jnp.searchsorted(sizes.cumsum(dtype=np.int32), points, "right")
    is_new = (jnp.diff(drawn, prepend=-1) > 0) & (drawn < len(sizes))
    drawn = jnp.minimum(drawn, len(sizes) - 1)
    log_inclusion = jnp.asarray(np.log(np.minimum(1, sizes / spacing)))[drawn]
    return Candidates(drawn, jnp.where(is_new, log_inclusion, jnp.inf))


def _locate(weights: Array, mass: Array) -> tuple[Array, Array]:
    """The last entry with weight that starts at or before `mass`, and the mass left over."""
    starts = weights.cumsum(-1) - weights
    possible = (weights > 0) & (starts <= mass[..., None])
    at = jnp.where(possible, jnp.arange(weights.shape[-1]), 0).max(-1)
    return at, mass - jnp.take_along_axis(starts, at[..., None], -1)[..., 0]
