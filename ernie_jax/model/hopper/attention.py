"""Flash attention for packed rows of any length, with heads of size 64.

A thread block holds 64 tokens of one head in registers, and sweeps over only the blocks of tokens
that share an example and a window with them, which it streams through shared memory. The forward
pass and both halves of the backward pass are that same sweep.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.experimental.pallas as pl
import jax.experimental.pallas.mosaic_gpu as plgpu
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from ernie_jax.model.norm import across

HEAD_SIZE = 64
_OWN = 64  # The tokens that a warpgroup holds: the height of one matrix instruction.
_SCALE = HEAD_SIZE**-0.5
_TO_BASE_2 = _SCALE * math.log2(math.e)
_TILE = plgpu.Layout.WGMMA
_BY_ROW, _BY_COLUMN = _TILE.reduce(1), _TILE.reduce(0)


class Tiling(NamedTuple):
    block: int  # The streamed tokens in one turn of the sweep.
    stages: int  # The blocks that shared memory has room for.


_FORWARD, _QUERIES, _KEYS = Tiling(64, 2), Tiling(64, 2), Tiling(64, 2)


def attend(q: Array, k: Array, v: Array, segments: Array, window: int | None = None) -> Array:
    """Each example's tokens must be next to each other."""
    index = lax.broadcasted_iota(jnp.int32, segments.shape, 1)
    starts = lax.cummax(jnp.where(segments != jnp.roll(segments, 1, 1), index, 0), 1)
    is_last = segments != jnp.roll(segments, -1, 1)
    ends = lax.cummin(jnp.where(is_last, index + 1, index.shape[1]), 1, reverse=True)
    if window:
        starts, ends = jnp.maximum(starts, index - window), jnp.minimum(ends, index + window + 1)
    return _attend(q, k, v, (starts, ends))


@jax.custom_vjp
def _attend(q: Array, k: Array, v: Array, bounds: tuple[Array, Array]) -> Array:
    return _forward(q, k, v, bounds)[0]


# Jitted, so that each kernel is traced and lowered once for all layers.
@jax.jit
def _forward(q: Array, k: Array, v: Array, bounds: Any) -> tuple[Array, Any]:
    out, log_sum = _launch(_outputs, _FORWARD, bounds, [k, v], [q], [q, _per_token(q)])
    return out, (q, k, v, out, log_sum, bounds)


@jax.jit
def _backward(saved: Any, d_out: Array) -> tuple[Array, Array, Array, None]:
    q, k, v, out, log_sum, bounds = saved
    own = [q, d_out, out, log_sum]
    dq, delta = _launch(_query_gradients, _QUERIES, bounds, [k, v], own, [q, log_sum])
    dk, dv = _launch(_key_gradients, _KEYS, bounds, [q, d_out, log_sum, delta], [k, v], [k, v])
    return dq, dk, dv, None


_attend.defvjp(_forward, _backward)


def _outputs(sweep: Callable[..., Any], q: Array) -> tuple[Array, Array]:
    def turn(carry: Any, mask: Callable[[Array], Array], k: Any, v: Any) -> Any:
        out, peak, total = carry
        (scores,) = _products((q, k))
        scores = mask(scores)
        new_peak = jnp.maximum(peak, scores.max(1) * _TO_BASE_2)
        fade = jnp.exp2(peak - new_peak)
        weights = jnp.exp2(scores * _TO_BASE_2 - across(new_peak, scores))
        total = total * fade + weights.sum(1)
        (out,) = _accumulate((out * across(fade, out), weights, v))
        return out, new_peak, total

    # A finite start keeps a token whose first block is all masked from making NaN.
    peak, total = (plgpu.layout_cast(jnp.full(_OWN, x, jnp.float32), _BY_ROW) for x in (-1e30, 0))
    out, peak, total = sweep(turn, (_zeros(), peak, total))
    return out * across(1 / total, out), peak + jnp.log2(total)


def _query_gradients(
    sweep: Callable[..., Any], q: Array, d_out: Array, out: Array, log_sum: Array
) -> tuple[Array, Array]:
    delta = (out.astype(jnp.float32) * d_out.astype(jnp.float32)).sum(1)

    def turn(dq: Array, mask: Callable[[Array], Array], k: Any, v: Any) -> Array:
        scores, d_weights = _products((q, k), (d_out, v))
        weights = jnp.exp2(mask(scores) * _TO_BASE_2 - across(log_sum, scores))
        return _accumulate((dq, weights * (d_weights - across(delta, scores)), k))[0]

    return sweep(turn, _zeros()) * _SCALE, delta


def _key_gradients(sweep: Callable[..., Any], k: Array, v: Array) -> tuple[Array, Array]:
    """Everything is transposed here: rows are keys, and columns are queries."""

    def turn(carry: Any, mask: Callable[[Array], Array], q: Any, d_out: Any, *by_query: Any) -> Any:
        dk, dv = carry
        scores, d_weights = _products((k, q), (v, d_out))
        log_sum, delta = (
            lax.broadcast_in_dim(plgpu.load(ref, layout=_BY_COLUMN), scores.shape, [1])
            for ref in by_query
        )
        weights = jnp.exp2(mask(scores) * _TO_BASE_2 - log_sum)
        return _accumulate((dk, weights * (d_weights - delta), q), (dv, weights, d_out))

    dk, dv = sweep(turn, (_zeros(), _zeros()))
    return dk * _SCALE, dv


def _launch(
    body: Callable[..., Sequence[Array]],
    tiling: Tiling,
    bounds: tuple[Array, Array],
    streamed: list[Array],
    own: list[Array],
    results: list[Any],
) -> Any:
    """Calls `body(sweep, *own)` on every 64 tokens of every head, and stores what it returns."""
    rows, length, heads, _ = own[0].shape
    block, stages = math.gcd(tiling.block, length), tiling.stages
    tiled = plgpu.TilingTransform((8, HEAD_SIZE)), plgpu.SwizzleTransform(128)
    shared = [
        plgpu.SMEM((stages, block, HEAD_SIZE), x.dtype, transforms=tiled)
        if x.ndim == 4
        else plgpu.SMEM((stages, block), x.dtype)
        for x in streamed
    ]
    return plgpu.kernel(
        partial(_kernel, body, Tiling(block, stages)),
        out_type=[jax.ShapeDtypeStruct(x.shape, x.dtype) for x in results],
        scratch_types=[shared, plgpu.Barrier(num_arrivals=len(streamed), num_barriers=stages)],
        grid=(rows, heads, length // _OWN),
        grid_names=("row", "head", "tile"),
        kernel_name=f"attention{body.__name__}",
        # Only the copy engine writes shared memory, so loads need no barriers.
        compiler_params=plgpu.CompilerParams(approx_math=True, unsafe_no_auto_barriers=True),
    )(bounds, streamed, own)


def _kernel(
    body: Callable[..., Any], tiling: Tiling, bounds: Any, streamed: Any, own: Any, *refs: Any
) -> None:
    (*results, shared, arrived), (block, stages) = refs, tiling
    row, head, tile = map(lax.axis_index, ("row", "head", "tile"))
    first = tile * _OWN
    begin = lax.div(bounds[0][row, first], block)
    end = lax.div(bounds[1][row, first + _OWN - 1] + block - 1, block)

    def part(ref: Any, start: Any, size: int) -> Any:
        tokens = pl.ds(start, size)
        return ref.at[row, tokens, head] if ref.ndim == 4 else ref.at[row, head, tokens]

    def fetch(j: Array) -> None:
        @pl.when(j < end)
        def _() -> None:
            slot = lax.rem(j - begin, stages)
            for source, target in zip(streamed, shared, strict=True):
                source = part(source, j * block, block)
                plgpu.copy_gmem_to_smem(source, target.at[slot], arrived.at[slot])

    for stage in range(stages):
        fetch(begin + stage)
    starts, ends = (_load(ref.at[row, pl.ds(first, _OWN)]) for ref in bounds)

    def mask(offset: Array, scores: Array) -> Array:
        column = plgpu.broadcasted_iota(jnp.int32, scores.shape, 1, layout=_TILE)
        start, stop = (across(x - offset, scores) for x in (starts, ends))
        return jnp.where((column >= start) & (column < stop), scores, -jnp.inf)

    def sweep(turn: Callable[..., Any], carry: Any) -> Any:
        def one(j: Array, carry: Any) -> Any:
            slot = lax.rem(j - begin, stages)
            plgpu.barrier_wait(arrived.at[slot])
            carry = turn(carry, partial(mask, j * block), *(ref.at[slot] for ref in shared))
            plgpu.commit_smem()  # Every warp must have read the slot before it is filled again.
            fetch(j + stages)
            return carry

        return lax.fori_loop(begin, end, one, carry)

    values = body(sweep, *(_load(part(ref, first, _OWN)) for ref in own))
    for ref, value in zip(results, values, strict=True):
        part(ref, first, _OWN)[...] = value.astype(ref.dtype)


def _products(*pairs: tuple[Array, Any]) -> Any:
    """`own @ streamed.T` for each pair, all in flight together."""

    def run(*sums: Any) -> list[Array]:
        for total, (own, streamed) in zip(sums, pairs, strict=True):
            plgpu.wgmma(total, own, streamed.transpose((1, 0)))
        return [total[...] for total in sums]

    return pl.run_scoped(run, *(plgpu.ACC((_OWN, ref.shape[0]), jnp.float32) for _, ref in pairs))


def _accumulate(*triples: tuple[Array, Array, Any]) -> Any:
    """`total + weights @ streamed` for each triple."""
    factors = [(weights.astype(ref.dtype), ref) for _, weights, ref in triples]

    def run(sums: Any) -> None:
        for total, pair in zip(sums, factors, strict=True):
            plgpu.wgmma(total, *pair)

    return pl.run_state(run)(tuple(plgpu.ACC.init(total) for total, _, _ in triples))


def _load(ref: Any) -> Array:
    return plgpu.load(ref, layout=_TILE if ref.ndim == 2 else _BY_ROW, optimized=False)


def _zeros() -> Array:
    return plgpu.layout_cast(jnp.zeros((_OWN, HEAD_SIZE), jnp.float32), _TILE)


def _per_token(x: Array) -> jax.ShapeDtypeStruct:
    rows, length, heads, _ = x.shape
    return jax.ShapeDtypeStruct((rows, heads, length), jnp.float32)
