"""Layer normalization that saves few intermediates for the backward pass."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ernie_jax.model.dropout import DropoutRng, dropout

States = Float[Array, "rows length width"]
Vector = Float[Array, " width"]


def across(by_token: Array, like: Array) -> Array:
    """Broadcasts one value per token along the last axis, in a way that Pallas also accepts."""
    return jax.lax.broadcast_in_dim(by_token, like.shape, range(like.ndim - 1))


def normalize(x: Array, epsilon: float) -> tuple[Array, Array]:
    """Returns `x` with mean 0 and variance 1, and each token's 1 / std, both in float32."""
    x = x.astype(jnp.float32)
    centred = x - across(_mean(x), x)
    inv_std = jax.lax.rsqrt(_mean(centred * centred) + epsilon)
    return centred * across(inv_std, x), inv_std


def normalize_gradient(gradient: Array, normed: Array, inv_std: Array) -> Array:
    """Returns the gradient of `normalize`'s input, given the gradient of its first result."""
    mean, projection = (across(_mean(x), x) for x in (gradient, gradient * normed))
    return across(inv_std, normed) * (gradient - mean - normed * projection)


def _mean(x: Array) -> Array:
    return x.sum(-1) * (1 / x.shape[-1])


@partial(jax.custom_vjp, nondiff_argnums=(3,))
def layer_norm(x: States, scale: Vector, bias: Vector, epsilon: float) -> States:
    return _forward(x, scale, bias, epsilon)[0]


def _forward(
    x: Array, scale: Array, bias: Array, epsilon: float
) -> tuple[Array, tuple[Array, ...]]:
    normed, inv_std = normalize(x, epsilon)
    return (normed * scale + bias).astype(x.dtype), (normed.astype(x.dtype), inv_std, scale)


def _backward(epsilon: float, saved: tuple[Array, ...], gradient: Array) -> tuple[Array, ...]:
    normed, inv_std, scale = saved
    dy, normed = gradient.astype(jnp.float32), normed.astype(jnp.float32)
    dx = normalize_gradient(dy * scale, normed, inv_std)
    return dx.astype(gradient.dtype), (dy * normed).sum((0, 1)), dy.sum((0, 1))


layer_norm.defvjp(_forward, _backward)


def add_norm(
    x: States,
    update: States,
    weights: tuple[Vector, Vector, Vector],
    rng: DropoutRng | None,
    rate: float,
    epsilon: float,
) -> States:
    """Ends a sublayer: applies its bias and dropout, adds the residual, and normalizes."""
    update_bias, scale, bias = weights
    update = dropout(update + update_bias.astype(x.dtype), rng, rate)
    return layer_norm(x + update, scale, bias, epsilon)
