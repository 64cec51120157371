"""The feed-forward layer's activation."""

from collections.abc import Callable
from functools import partial

import jax
from jaxtyping import Array

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu_pytorch_tanh": partial(jax.nn.gelu, approximate=True),
    "gelu": partial(jax.nn.gelu, approximate=False),
    "relu": jax.nn.relu,
}


def activate(x: Array, bias: Array, name: str) -> Array:
    # Recomputing the activation's intermediates costs less than storing them.
    activated: Array = jax.checkpoint(ACTIVATIONS[name])(x + bias.astype(x.dtype))
    return activated


def gate(x: Array, value: Array, name: str) -> Array:
    """Applies a gated linear unit, and saves only its inputs for the backward pass."""
    gated: Array = jax.checkpoint(lambda x, value: ACTIVATIONS[name](x) * value)(x, value)
    return gated
