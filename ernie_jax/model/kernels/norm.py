"""Layer normalization that keeps little for its gradient."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ernie_jax.model.dropout import DropoutRng, dropout

States = Float[Array, "rows length width"]
Vector = Float[Array, " width"]


def across(by_token: Array, like: Array) -> Array:
    """One value a token, repeated along the last axis, in the form that kernels accept too."""
    return jax.lax.broadcast_in_dim(by_token, like.shape, range(like.ndim - 1))


def normalize(x: Array, epsilon: float) -> tuple[Array, Array]:
    """In float32: `x` with mean 0 and variance 1, and the factor that scaled each token."""
    x = x.astype(jnp.float32)
    centred = x - across(_mean(x), x)
    factor = jax.lax.rsqrt(_mean(centred * centred) + epsilon)
    return centred * across(factor, x), factor


def normalize_gradient(gradient: Array, normal: Array, factor: Array) -> Array:
    """From the gradient of `normalize`'s first result to that of its input."""
    mean, along = (across(_mean(x), x) for x in (gradient, gradient * normal))
    return across(factor, normal) * (gradient - mean - normal * along)


def _mean(x: Array) -> Array:
    return x.sum(-1) * (1 / x.shape[-1])


@partial(jax.custom_vjp, nondiff_argnums=(3,))
def layer_norm(x: States, scale: Vector, bias: Vector, epsilon: float) -> States:
    return _forward(x, scale, bias, epsilon)[0]


def _forward(
    x: Array, scale: Array, bias: Array, epsilon: float
) -> tuple[Array, tuple[Array, ...]]:
    normal, factor = normalize(x, epsilon)
    return (normal * scale + bias).astype(x.dtype), (normal.astype(x.dtype), factor, scale)


def _backward(epsilon: float, saved: tuple[Array, ...], gradient: Array) -> tuple[Array, ...]:
    normal, factor, scale = saved
    wide, normal = gradient.astype(jnp.float32), normal.astype(jnp.float32)
    dx = normalize_gradient(wide * scale, normal, factor)
    return dx.astype(gradient.dtype), (wide * normal).sum((0, 1)), wide.sum((0, 1))


layer_norm.defvjp(_forward, _backward)


def add_norm(
    x: States,
    update: States,
    weights: tuple[Vector, Vector, Vector],
    rng: DropoutRng | None,
    rate: float,
    epsilon: float,
) -> States:
    """How a sublayer ends: its bias, dropout, the residual and the norm."""
    update_bias, scale, bias = weights
    update = dropout(update + update_bias.astype(x.dtype), rng, rate)
    return layer_norm(x + update, scale, bias, epsilon)
