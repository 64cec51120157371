"""Skipping a costly part of the loss, and its gradient, in a step that has no targets for it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from jaxtyping import Array

# From weights and constants to a loss, and anything else that has no gradient.
Part = Callable[[Any, Any], tuple[Array, Any]]


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def if_active(part: Part, active: Array, inputs: Any, constants: Any) -> tuple[Array, Any]:
    """`part(inputs, constants)`, or zeros at no cost.

    The gradient is taken inside the branch. Otherwise the idle branch would have to fill
    stand-ins for the logits, and the active one keep them until the backward pass.
    """
    found: tuple[Array, Any] = _or_zeros(part, active, inputs, constants)
    return found


def _or_zeros(function: Callable[..., Any], active: Array, *arguments: Any) -> Any:
    def zeros(*arguments: Any) -> Any:
        return jax.tree.map(jax.numpy.zeros_like, jax.eval_shape(function, *arguments))

    return jax.lax.cond(active, function, zeros, *arguments)


def _with_gradient(part: Part, active: Array, inputs: Any, constants: Any) -> Any:
    return _or_zeros(jax.value_and_grad(part, has_aux=True), active, inputs, constants)


def _scale_gradient(part: Part, gradient: Any, cotangent: tuple[Array, Any]) -> Any:
    return None, jax.tree.map(lambda g: (g * cotangent[0]).astype(g.dtype), gradient), None


if_active.defvjp(_with_gradient, _scale_gradient)
