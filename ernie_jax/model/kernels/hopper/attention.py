"""Flash attention for packed rows of up to 512 tokens and heads of size 64.

One thread block computes one head of one row. Two of the head's arrays are resident in shared
memory. Each warpgroup holds a tile of 64 tokens of the others in registers, and sweeps over only
the blocks that share an example with that tile. The forward pass and both halves of the backward
pass use this same sweep.
"""

import itertools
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

from ernie_jax.model.kernels.norm import across

HEAD_SIZE = 64
_ROWS = 64  # A warpgroup's tokens: the height of one matrix instruction.
_SCALE = HEAD_SIZE**-0.5
_TO_BASE_2 = _SCALE * math.log2(math.e)
_TILE = plgpu.Layout.WGMMA
_BY_ROW, _BY_COLUMN = _TILE.reduce(1), _TILE.reduce(0)


class Tiling(NamedTuple):
    warpgroups: int
    block: int  # The number of resident tokens in one step of the sweep.
    # Whether the blocks that need no mask get a loop of their own.
    split: bool = False


_FORWARD, _QUERIES, _KEYS = Tiling(4, 64), Tiling(2, 128), Tiling(2, 128)


def attend(q: Array, k: Array, v: Array, segments: Array) -> Array:
    """Computes attention within each example. An example's tokens must be contiguous."""
    index = lax.broadcasted_iota(jnp.int32, segments.shape, 1)
    starts = lax.cummax(jnp.where(segments != jnp.roll(segments, 1, 1), index, 0), 1)
    is_last = segments != jnp.roll(segments, -1, 1)
    ends = lax.cummin(jnp.where(is_last, index + 1, index.shape[1]), 1, reverse=True)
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
    streamed = [q, d_out, out, log_sum]
    dq, delta = _launch(_query_gradients, _QUERIES, bounds, [k, v], streamed, [q, log_sum])
    dk, dv = _launch(_key_gradients, _KEYS, bounds, [q, d_out, log_sum, delta], [k, v], [k, v])
    return dq, dk, dv, None


_attend.defvjp(_forward, _backward)


def _outputs(sweep: Callable[..., Any], q: Array) -> tuple[Array, Array]:
    def step(carry: Any, mask: Callable[[Array], Array], k: Any, v: Any) -> Any:
        out, row_max, total = carry
        (scores,) = _products((q, k))
        scores = mask(scores)
        new_max = jnp.maximum(row_max, scores.max(1) * _TO_BASE_2)
        rescale = jnp.exp2(row_max - new_max)
        weights = jnp.exp2(scores * _TO_BASE_2 - across(new_max, scores))
        total = total * rescale + weights.sum(1)
        (out,) = _accumulate((out * across(rescale, out), weights, v))
        return out, new_max, total

    # A finite initial maximum avoids NaN for a token whose first block is fully masked.
    row_max, total = (
        plgpu.layout_cast(jnp.full(_ROWS, x, jnp.float32), _BY_ROW) for x in (-1e30, 0)
    )
    out, row_max, total = sweep(step, (_zeros(), row_max, total))
    return out * across(1 / total, out), row_max + jnp.log2(total)


def _query_gradients(
    sweep: Callable[..., Any], q: Array, d_out: Array, out: Array, log_sum: Array
) -> tuple[Array, Array]:
    delta = (out.astype(jnp.float32) * d_out.astype(jnp.float32)).sum(1)

    def step(dq: Array, mask: Callable[[Array], Array], k: Any, v: Any) -> Array:
        scores, d_weights = _products((q, k), (d_out, v))
        weights = jnp.exp2(mask(scores) * _TO_BASE_2 - across(log_sum, scores))
        return _accumulate((dq, weights * (d_weights - across(delta, scores)), k))[0]

    return sweep(step, _zeros()) * _SCALE, delta


def _key_gradients(sweep: Callable[..., Any], k: Array, v: Array) -> tuple[Array, Array]:
    """Returns the keys' and values' gradients. Scores are transposed: rows are keys."""

    def step(carry: Any, mask: Callable[[Array], Array], q: Any, d_out: Any, *by_query: Any) -> Any:
        dk, dv = carry
        scores, d_weights = _products((k, q), (v, d_out))
        log_sum, delta = (
            lax.broadcast_in_dim(plgpu.load(ref, layout=_BY_COLUMN), scores.shape, [1])
            for ref in by_query
        )
        weights = jnp.exp2(mask(scores) * _TO_BASE_2 - log_sum)
        return _accumulate((dk, weights * (d_weights - delta), q), (dv, weights, d_out))

    dk, dv = sweep(step, (_zeros(), _zeros()))
    return dk * _SCALE, dv


def _launch(
    body: Callable[..., Sequence[Array]],
    tiling: Tiling,
    bounds: tuple[Array, Array],
    resident: list[Array],
    streamed: list[Array],
    results: list[Any],
) -> Any:
    """Calls `body(sweep, *streamed)` on every 64 tokens of every head, and stores the results."""
    rows, length, heads, _ = streamed[0].shape
    block, groups = math.gcd(tiling.block, length), min(tiling.warpgroups, length // _ROWS)
    blocks = length // block
    tiled = plgpu.TilingTransform((8, HEAD_SIZE)), plgpu.SwizzleTransform(128)
    shared = [
        plgpu.SMEM((blocks, block, HEAD_SIZE), x.dtype, transforms=tiled)
        if x.ndim == 4
        else plgpu.SMEM((blocks, block), x.dtype)
        for x in resident
    ]
    return plgpu.kernel(
        partial(_kernel, body, Tiling(groups, block, tiling.split)),
        out_type=[jax.ShapeDtypeStruct(x.shape, x.dtype) for x in results],
        scratch_types=[shared, plgpu.Barrier(num_arrivals=len(resident), num_barriers=blocks)],
        grid=(rows, heads),
        grid_names=("row", "head"),
        num_threads=groups,
        thread_name="group",
        kernel_name=f"attention{body.__name__}",
        # Only the copy engine writes shared memory, so loads need no barriers.
        compiler_params=plgpu.CompilerParams(approx_math=True, unsafe_no_auto_barriers=True),
    )(bounds, resident, streamed)


def _kernel(
    body: Callable[..., Any], tiling: Tiling, bounds: Any, resident: Any, streamed: Any, *refs: Any
) -> None:
    *results, shared, arrived = refs
    row, head, group = map(lax.axis_index, ("row", "head", "group"))
    (groups, block, split), length = tiling, streamed[0].shape[1]

    def view(ref: Any, start: Any, size: int) -> Any:
        tokens = pl.ds(start, size)
        return ref.at[row, tokens, head] if ref.ndim == 4 else ref.at[row, head, tokens]

    @pl.when(group == 0)
    def _() -> None:
        for j in range(length // block):
            for source, target in zip(resident, shared, strict=True):
                plgpu.copy_gmem_to_smem(view(source, j * block, block), target.at[j], arrived.at[j])

    def wait(start: Any, stop: Any) -> None:
        pl.loop(start, stop)(lambda j: plgpu.barrier_wait(arrived.at[j]))

    def run_tile(i: Array, waited: Array) -> Array:
        first = (i * groups + group) * _ROWS
        visible = _Range.of(bounds, row, first, block)

        def sweep(step: Callable[..., Any], carry: Any) -> Any:
            def run_block(masked: bool, j: Array, carry: Any) -> Any:
                # Each barrier is waited for exactly once.
                pl.when(j >= waited)(lambda: plgpu.barrier_wait(arrived.at[j]))
                mask = partial(visible.mask, j * block) if masked else lambda scores: scores
                return step(carry, mask, *(ref.at[j] for ref in shared))

            wait(waited, visible.edges[0])
            edges = visible.edges if split else visible.edges[::3]
            for n, (start, stop) in enumerate(itertools.pairwise(edges)):
                carry = lax.fori_loop(start, stop, partial(run_block, n != 1), carry)
            return carry

        values = body(sweep, *(_load(view(ref, first, _ROWS)) for ref in streamed))
        for ref, value in zip(results, values, strict=True):
            view(ref, first, _ROWS)[...] = value.astype(ref.dtype)
        return visible.edges[-1]

    tiles = lax.div(length // _ROWS + groups - 1 - group, groups)
    wait(lax.fori_loop(0, tiles, run_tile, jnp.int32(0)), length // block)


class _Range(NamedTuple):
    """The range of tokens that each token of a warpgroup's tile may attend to."""

    starts: Array
    ends: Array
    # Block indices. The outer two bound the blocks that any token of the tile attends to, and the
    # inner two bound the blocks that need no mask.
    edges: tuple[Array, ...]

    @classmethod
    def of(cls, bounds: Any, row: Array, first: Array, block: int) -> "_Range":
        (starts, ends), last = bounds, first + _ROWS - 1
        inner_start = lax.div(starts[row, last] + block - 1, block)
        edges = (
            lax.div(starts[row, first], block),
            inner_start,
            lax.max(inner_start, lax.div(ends[row, first], block)),
            lax.div(ends[row, last] + block - 1, block),
        )
        tile = pl.ds(first, _ROWS)
        return cls(_load(starts.at[row, tile]), _load(ends.at[row, tile]), edges)

    def mask(self, offset: Array, scores: Array) -> Array:
        column = plgpu.broadcasted_iota(jnp.int32, scores.shape, 1, layout=_TILE)
        start, end = (across(x - offset, scores) for x in (self.starts, self.ends))
        return jnp.where((column >= start) & (column < end), scores, -jnp.inf)


def _products(*pairs: tuple[Array, Any]) -> Any:
    """Returns `tile @ resident.T` for each pair, with all the products running concurrently."""

    def run(*sums: Any) -> list[Array]:
        for total, (tile, resident) in zip(sums, pairs, strict=True):
            plgpu.wgmma(total, tile, resident.transpose((1, 0)))
        return [total[...] for total in sums]

    return pl.run_scoped(run, *(plgpu.ACC((_ROWS, ref.shape[0]), jnp.float32) for _, ref in pairs))


def _accumulate(*triples: tuple[Array, Array, Any]) -> Any:
    """Returns `total + weights @ resident` for each triple."""
    factors = [(weights.astype(ref.dtype), ref) for _, weights, ref in triples]

    def run(sums: Any) -> None:
        for total, pair in zip(sums, factors, strict=True):
            plgpu.wgmma(total, *pair)

    return pl.run_state(run)(tuple(plgpu.ACC.init(total) for total, _, _ in triples))


def _load(ref: Any) -> Array:
    return plgpu.load(ref, layout=_TILE if ref.ndim == 2 else _BY_ROW, optimized=False)


def _zeros() -> Array:
    return plgpu.layout_cast(jnp.zeros((_ROWS, HEAD_SIZE), jnp.float32), _TILE)


def _per_token(x: Array) -> jax.ShapeDtypeStruct:
    rows, length, heads, _ = x.shape
    return jax.ShapeDtypeStruct((rows, heads, length), jnp.float32)
