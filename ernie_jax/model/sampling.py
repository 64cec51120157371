"""Sampling tokens from the whole vocabulary with a single random number."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

_BLOCK = 128  # The vocabulary is padded to a multiple of this.
_RESOLUTION = 64  # The resolution of the integer weights: units between two consecutive draws.


def draw(weights: Float[Array, "... vocab"], uniform: Float[Array, "..."]) -> Int[Array, "..."]:
    """Samples in proportion to `weights`. Choosing a block first avoids one long cumulative sum."""
    blocks = weights.reshape(*weights.shape[:-1], -1, _BLOCK)
    totals = blocks.sum(-1)
    block, remainder = _locate(totals, uniform * totals.sum(-1))
    within = jnp.take_along_axis(blocks, block[..., None, None], -2)[..., 0, :]
    return block * _BLOCK + _locate(within, remainder)[0]


class Candidates(NamedTuple):
    """The tokens that stand in for the vocabulary in a sampled softmax."""

    pieces: Int[Array, " count"]
    # The log-probability that each token is a candidate. It is infinite for a duplicate, so that
    # dividing by the probability removes the duplicate.
    log_inclusion: Float[Array, " count"]


def draw_candidates(token_counts: np.ndarray, count: int, key: Array) -> Candidates:
    """Draws at even spacing from a random start, in integers so that all devices agree."""
    weights = np.sqrt(token_counts + 1)  # The square root samples rare tokens often enough.
    sizes = np.ceil(weights / weights.sum() * count * _RESOLUTION).astype(np.int32)
    spacing = -(-int(sizes.sum()) // count)
    points = (key % spacing).astype(jnp.int32) + spacing * jnp.arange(count)
    drawn = jnp.searchsorted(sizes.cumsum(dtype=np.int32), points, "right")
    is_new = (jnp.diff(drawn, prepend=-1) > 0) & (drawn < len(sizes))
    drawn = jnp.minimum(drawn, len(sizes) - 1)
    log_inclusion = jnp.asarray(np.log(np.minimum(1, sizes / spacing)))[drawn]
    return Candidates(drawn, jnp.where(is_new, log_inclusion, jnp.inf))


def _locate(weights: Array, mass: Array) -> tuple[Array, Array]:
    """Returns the last nonzero entry that starts at or before `mass`, and the remaining mass."""
    starts = weights.cumsum(-1) - weights
    possible = (weights > 0) & (starts <= mass[..., None])
    index = jnp.where(possible, jnp.arange(weights.shape[-1]), 0).max(-1)
    return index, mass - jnp.take_along_axis(starts, index[..., None], -1)[..., 0]
