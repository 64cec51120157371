"""The basic layers from which the blocks and the heads are built."""

from typing import Protocol

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Int

from ernie_jax.model.kernels.attention import Heads
from ernie_jax.model.kernels.norm import States, layer_norm

Ids = Int[Array, "rows length"]


class Attend(Protocol):
    def __call__(self, q: Heads, k: Heads, v: Heads, *, window: int | None) -> Heads:
        """Computes attention. With a `window`, a query sees only keys at most that far away."""


def weight(*shape: int) -> nnx.Param[Array]:
    """Declares a weight by its shape. `parameters.py` initializes it."""
    return nnx.Param(jnp.zeros(shape, jnp.float32))


def gather(x: Array, positions: Ids) -> Array:
    """Gathers positions within each row, so that sharded rows need no communication."""
    return jax.vmap(lambda row, indices: row[indices])(x, positions)


@jax.custom_vjp
def _widening_matmul(x: Array, kernel: Array) -> Array:
    """A matmul whose gradient transposes `x`. Autodiff transposes the result, slowly on a CPU."""
    return x @ kernel


def _widening_matmul_gradient(saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    x, kernel = saved
    leading = tuple(range(x.ndim - 1))
    return gradient @ kernel.T, jnp.tensordot(x, gradient, (leading, leading))


_widening_matmul.defvjp(lambda x, kernel: (x @ kernel, (x, kernel)), _widening_matmul_gradient)


class Dense(nnx.Module):
    """A linear layer whose float32 weights are applied in the input's dtype."""

    def __init__(self, inputs: int, outputs: int, use_bias: bool = True) -> None:
        self.kernel, self.use_bias = weight(inputs, outputs), use_bias
        if use_bias:
            self.bias = weight(outputs)

    def product(self, x: Array) -> Array:
        kernel = self.kernel[...].astype(x.dtype)
        return _widening_matmul(x, kernel) if kernel.shape[0] <= kernel.shape[1] else x @ kernel

    def __call__(self, x: Array) -> Array:
        y = self.product(x)
        return y + self.bias[...].astype(x.dtype) if self.use_bias else y


class Norm(nnx.Module):
    def __init__(self, width: int, epsilon: float, use_bias: bool = True) -> None:
        self.scale, self.epsilon, self.use_bias = weight(width), epsilon, use_bias
        if use_bias:
            self.bias = weight(width)

    def __call__(self, x: States) -> States:
        scale = self.scale[...]
        bias = self.bias[...] if self.use_bias else jnp.zeros_like(scale)
        return layer_norm(x, scale, bias, self.epsilon)
