"""The rules by which decoding picks each hypothesis's next piece."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32

from ernie_jax.model.dropout import scramble
from ernie_jax.model.layers import gather
from ernie_jax.model.sampling import draw

NEVER = -1e9  # Also the logit of the pieces that only pad the vocabulary.
_BLOCK = 32
Logits = Float[Array, "rows beams pieces"]


class Choice(NamedTuple):
    parents: Int[Array, "rows beams"]
    tokens: Int[Array, "rows beams"]


def repeats(
    tokens: Int[Array, "rows beams length"], step: Array, size: int
) -> Bool[Array, "rows beams length"]:
    """Which of the first `step` pieces would, if it came next, repeat a run of that `size`."""
    at = jnp.arange(tokens.shape[-1])
    found = jnp.broadcast_to((size - 1 <= at) & (at < step), tokens.shape)
    for back in range(1, min(size, tokens.shape[-1])):
        found &= jnp.roll(tokens, back, -1) == tokens[..., step - back, None]
    return found


def top(logits: Float[Array, "rows pieces"], count: int) -> tuple[Array, Array]:
    """`lax.top_k`, several times faster: only the blocks with the highest maxima are searched."""
    size = math.gcd(logits.shape[1], _BLOCK)
    blocks = logits.reshape(len(logits), -1, size)
    _, chosen = jax.lax.top_k(blocks.max(-1), min(count, blocks.shape[1]))
    best, at = jax.lax.top_k(gather(blocks, chosen).reshape(len(logits), -1), count)
    return best, gather(chosen, at // size) * size + at % size


def search(
    logits: Logits, totals: Array, done: Array, end: int, groups: int, penalty: float
) -> Choice:
    """Beam search, in which each group pays a `penalty` for each earlier one that took a piece.

    `totals + logits` are the hypotheses' log-probabilities, and one that is `done` stays as it is.
    """
    rows, beams, _ = logits.shape
    size = beams // groups
    # The penalty touches fewer pieces than there are beams, so no others can win.
    best, tokens = (
        x.reshape(rows, beams, -1) for x in top(logits.reshape(rows * beams, -1), beams)
    )
    staying = jnp.where(jnp.arange(beams) == 0, 0, -jnp.inf)
    best = totals[..., None] + jnp.where(done[..., None], staying, best)
    tokens = jnp.where(done[..., None], end, tokens)

    def choose(taken: Array, group: Any) -> tuple[Array, Choice]:
        number, best, tokens, ended = group
        times = (tokens[..., None] == taken[:, None]).sum(-1) * ~ended
        _, at = jax.lax.top_k(best - penalty * times, size)
        chosen, was_done = (jnp.take_along_axis(x, at, 1) for x in (tokens, ended))
        taken = jax.lax.dynamic_update_slice_in_dim(
            taken, jnp.where(was_done, -1, chosen), number * size, 1
        )
        return taken, Choice(number * size + at // beams, chosen)

    ended = jnp.broadcast_to(done[..., None], best.shape)
    by_group = (x.reshape(rows, groups, -1).swapaxes(0, 1) for x in (best, tokens, ended))
    _, found = jax.lax.scan(choose, jnp.full((rows, beams), -1), (jnp.arange(groups), *by_group))
    return Choice(*(x.swapaxes(0, 1).reshape(rows, beams) for x in found))


def sample(logits: Logits, keys: UInt32[Array, "rows beams"], top_p: float) -> Array:
    """From the fewest likely pieces that hold `top_p` of the chance.

    Sorting a vocabulary is slow. A draw outside them is instead repeated among the likelier pieces,
    which gives the same distribution.
    """
    probabilities = jax.nn.softmax(logits)

    def again(state: tuple[Array, ...]) -> tuple[Array, ...]:
        tokens, kept, floor, keys = state
        keys = scramble(keys + jnp.uint32(1))
        drawn = draw(jnp.where(probabilities > floor, probabilities, 0), (keys >> 8) * 2.0**-24)
        floor = jnp.take_along_axis(probabilities, drawn[..., None], -1)
        is_inside = jnp.where(probabilities > floor, probabilities, 0).sum(-1) < top_p
        return jnp.where(kept, tokens, drawn), kept | is_inside, floor, keys

    zeros = jnp.zeros(keys.shape, jnp.int32)
    first: tuple[Array, ...] = zeros, zeros > 0, jnp.zeros((*keys.shape, 1)), keys
    return jax.lax.while_loop(lambda state: ~state[1].all(), again, first)[0]
