"""Fused kernels for the work between matrix products, each in one pass over memory.

XLA takes several passes for these, because their gradients sum both along and across tokens.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.experimental.pallas as pl
import jax.experimental.pallas.mosaic_gpu as plgpu
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from ernie_jax.model.dropout import DropoutRng, drop
from ernie_jax.model.kernels.norm import across, normalize, normalize_gradient

# Each warp handles one token, and each of its threads 16 bytes at a time.
TOKENS, UNITS = 4, 256
_TILE = plgpu.Layout.TILED(
    plgpu.Tiling(((TOKENS, UNITS), (8,))), warp_dims=(-3,), lane_dims=(-2,), vector_dim=-1
)
_BY_TOKEN, _BY_FEATURE = _TILE.reduce(1), _TILE.reduce(0)
# Multiples of the 132 multiprocessors, so that none idles.
_BLOCKS = {"forward": 132 * 12, "backward": 132 * 6, "activation": 132 * 6}
_CHUNK = 512


def add_norm(
    x: Array,
    update: Array,
    weights: tuple[Array, Array, Array],
    rng: DropoutRng | None,
    rate: float,
    epsilon: float,
) -> Array:
    """Computes `norm.add_norm` in one kernel."""
    keys = rng.keys if rng else jnp.zeros(x.shape[:2], jnp.uint32)
    return _add_norm(x, update, weights, keys, rate if rng else 0, epsilon)


@partial(jax.custom_vjp, nondiff_argnums=(4, 5))
def _add_norm(x: Array, update: Array, weights: Any, keys: Array, *settings: float) -> Array:
    return _add_norm_forward(x, update, weights, keys, *settings)[0]


@partial(jax.jit, static_argnums=(4, 5))
def _add_norm_forward(
    x: Array, update: Array, weights: Any, keys: Array, rate: float, epsilon: float
) -> tuple[Array, Any]:
    def norm_forward(x: Array, update: Array, keys: Array, *weights: Array) -> Any:
        update_bias, scale, bias = weights
        normed, inv_std = normalize(x + _drop(update + update_bias, keys, rate), epsilon)
        return (normed * scale + bias, normed, inv_std), ()

    inv_stds = jax.ShapeDtypeStruct(keys.shape, jnp.float32)
    (y, normed, inv_std), _ = _launch(
        norm_forward, [x, update, keys], weights, [x, x, inv_stds], 0, _BLOCKS["forward"]
    )
    return y, (normed, inv_std, weights[1], keys)


@partial(jax.jit, static_argnums=(0, 1))
def _add_norm_backward(rate: float, epsilon: float, saved: Any, dy: Array) -> Any:
    def norm_backward(dy: Array, normed: Array, inv_std: Array, keys: Array, scale: Array) -> Any:
        dx = normalize_gradient(dy * scale, normed, inv_std)
        d_update = _drop(dx, keys, rate)
        return (dx, d_update), (d_update, dy * normed, dy)

    normed, inv_std, scale, keys = saved
    (dx, d_update), sums = _launch(
        norm_backward, [dy, normed, inv_std, keys], [scale], [dy, dy], 3, _BLOCKS["backward"]
    )
    return dx, d_update, tuple(sums), None


_add_norm.defvjp(_add_norm_forward, _add_norm_backward)


@jax.custom_vjp
def gelu(x: Array, bias: Array) -> Array:
    """Adds the bias and applies tanh GELU. cuBLAS fuses the forward pass into the product."""
    return _gelu_forward(x, bias)[0]


def _gelu_forward(x: Array, bias: Array) -> tuple[Array, Array]:
    x = x + bias.astype(x.dtype)
    return jax.nn.gelu(x, approximate=True), x


@jax.jit
def _gelu_backward(x: Array, dy: Array) -> tuple[Array, Array]:
    def gelu_backward(x: Array, dy: Array) -> Any:
        dx = dy * _gelu_derivative(x)
        return (dx,), (dx,)

    chunk = math.gcd(x.shape[-1], _CHUNK)
    (dx,), (d_bias,) = _launch(gelu_backward, [x, dy], [], [x], 1, _BLOCKS["activation"], chunk)
    return dx, d_bias


gelu.defvjp(_gelu_forward, _gelu_backward)


def _gelu_derivative(x: Array) -> Array:
    """Returns GELU's derivative, written by hand because Mosaic cannot lower autodiff's."""
    a, b = math.sqrt(2 / math.pi), 0.044715 * math.sqrt(2 / math.pi)
    gate = 0.5 + 0.5 * jnp.tanh(x * (a + b * x * x))
    return gate * (1 + x * (1 - gate) * (2 * a + 6 * b * x * x))


def _drop(x: Array, keys: Array, rate: float) -> Array:
    if rate == 0:
        return x
    return drop(
        x, across(keys, x), plgpu.broadcasted_iota(jnp.uint32, x.shape, 1, layout=_TILE), rate
    )


def _launch(
    body: Callable[..., tuple[Sequence[Array], Sequence[Array]]],
    inputs: Sequence[Array],
    weights: Sequence[Array],
    results: Sequence[Any],
    sums: int,
    blocks: int,
    chunk: int | None = None,
) -> tuple[list[Array], list[Array]]:
    """Maps `body(*inputs, *weights)` in float32 over tiles of a few tokens by `chunk` features.

    `body` returns a tile for each of `results`, and `sums` more that are summed over all tokens.
    """
    rows, length, width = inputs[0].shape
    chunk = chunk or width
    tiles, chunks = rows * length // TOKENS, width // chunk
    blocks = min(tiles, blocks // chunks)

    def kernel(inputs: Any, weights: Any, results: Any, partial_sums: Any) -> None:
        block, features = lax.axis_index("block"), pl.ds(lax.axis_index("chunk") * chunk, chunk)

        def step(i: Array, totals: list[Array]) -> list[Array]:
            tokens = pl.ds((i * blocks + block) * TOKENS, TOKENS)

            def part(ref: Any) -> Any:
                return ref.at[tokens, features] if ref.ndim == 2 else ref.at[tokens]

            values = [_load(part(ref), _TILE if ref.ndim == 2 else _BY_TOKEN) for ref in inputs]
            for ref in weights:
                values.append(
                    lax.broadcast_in_dim(_load(ref.at[features], _BY_FEATURE), (TOKENS, chunk), [1])
                )
            outputs, terms = body(*values)
            for ref, value in zip(results, outputs, strict=True):
                part(ref)[...] = value.astype(ref.dtype)
            return [total + term for total, term in zip(totals, terms, strict=True)]

        zeros = [plgpu.layout_cast(jnp.zeros((TOKENS, chunk), jnp.float32), _TILE)] * sums
        totals = lax.fori_loop(0, lax.div(tiles + blocks - 1 - block, blocks), step, zeros)
        for n, total in enumerate(totals):
            partial_sums[0][n, block, :, features] = total

    flat = [jax.ShapeDtypeStruct((rows * length, *x.shape[2:]), x.dtype) for x in results]
    outputs, partial_sums = plgpu.kernel(
        kernel,
        out_type=[
            flat,
            [jax.ShapeDtypeStruct((sums, blocks, TOKENS, width), jnp.float32)] * (sums > 0),
        ],
        grid=(blocks, chunks),
        grid_names=("block", "chunk"),
        kernel_name=body.__name__,
        compiler_params=plgpu.CompilerParams(approx_math=True, unsafe_no_auto_barriers=True),
    )([x.reshape(-1, *x.shape[2:]) for x in inputs], list(weights))
    shaped = [y.reshape(x.shape) for x, y in zip(results, outputs, strict=True)]
    return shaped, [total for part in partial_sums for total in part.sum((1, 2))]


def _load(ref: Any, layout: Any) -> Array:
    value: Array = plgpu.load(ref, layout=layout, optimized=False)
    return value.astype(jnp.float32) if value.dtype == jnp.bfloat16 else value
