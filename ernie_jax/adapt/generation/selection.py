"""Beam search and nucleus sampling, which pick each hypothesis's next token."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32

from ernie_jax.model.dropout import scramble
from ernie_jax.model.layers import gather
from ernie_jax.model.sampling import draw

BANNED_LOGIT = -1e9  # A banned token's logit, and that of the vocabulary's padding.
_BLOCK = 32
Logits = Float[Array, "rows beams vocab"]


class Choice(NamedTuple):
    parents: Int[Array, "rows beams"]
    tokens: Int[Array, "rows beams"]


def repeats(
    tokens: Int[Array, "rows beams length"], step: Array, size: int
) -> Bool[Array, "rows beams length"]:
    """Marks the first `step` tokens that, if they came next, would repeat an n-gram of `size`."""
    at = jnp.arange(tokens.shape[-1])
    is_repeat = jnp.broadcast_to((size - 1 <= at) & (at < step), tokens.shape)
    for back in range(1, min(size, tokens.shape[-1])):
        is_repeat &= jnp.roll(tokens, back, -1) == tokens[..., step - back, None]
    return is_repeat


def top(logits: Float[Array, "rows vocab"], count: int) -> tuple[Array, Array]:
    """Computes `lax.top_k` several times faster, by searching only blocks with high maxima."""
    size = math.gcd(logits.shape[1], _BLOCK)
    blocks = logits.reshape(len(logits), -1, size)
    _, chosen = jax.lax.top_k(blocks.max(-1), min(count, blocks.shape[1]))
    best, at = jax.lax.top_k(gather(blocks, chosen).reshape(len(logits), -1), count)
    return best, gather(chosen, at // size) * size + at % size


def search(
    logits: Logits, totals: Array, done: Array, end: int, groups: int, penalty: float
) -> Choice:
    """Runs a beam search step. A token costs `penalty` for each earlier group that chose it.

    `totals + logits` are the hypotheses' log-probabilities, and one that is `done` stays as it is.
    """
    rows, beams, _ = logits.shape
    size = beams // groups
    # The penalty affects fewer tokens than there are beams, so only the top `beams` can win.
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
    _, choices = jax.lax.scan(choose, jnp.full((rows, beams), -1), (jnp.arange(groups), *by_group))
    return Choice(*(x.swapaxes(0, 1).reshape(rows, beams) for x in choices))


def sample(logits: Logits, keys: UInt32[Array, "rows beams"], top_p: float) -> Array:
    """Samples from the smallest set of likeliest tokens that has a probability of `top_p`.

    Sorting the vocabulary is slow, so a draw outside that set is repeated among the tokens that are
    likelier than it. This gives the same distribution.
    """
    probabilities = jax.nn.softmax(logits)

    def redraw(state: tuple[Array, ...]) -> tuple[Array, ...]:
        tokens, accepted, floor, keys = state
        keys = scramble(keys + jnp.uint32(1))
        drawn = draw(jnp.where(probabilities > floor, probabilities, 0), (keys >> 8) * 2.0**-24)
        floor = jnp.take_along_axis(probabilities, drawn[..., None], -1)
        is_inside = jnp.where(probabilities > floor, probabilities, 0).sum(-1) < top_p
        return jnp.where(accepted, tokens, drawn), accepted | is_inside, floor, keys

    zeros = jnp.zeros(keys.shape, jnp.int32)
    first: tuple[Array, ...] = zeros, zeros > 0, jnp.zeros((*keys.shape, 1)), keys
    return jax.lax.while_loop(lambda state: ~state[1].all(), redraw, first)[0]
