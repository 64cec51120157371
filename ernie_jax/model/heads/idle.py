"""Skipping a costly part of the loss, and its gradient, in a step that has no targets for it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from flax import nnx
from jaxtyping import Array

# From weights and constants to a loss, and anything else that has no gradient.
Part = Callable[[Any, Any], tuple[Array, Any]]


def unless_idle(
    function: Callable[..., tuple[Array, Any]],
    module: nnx.Module,
    is_active: Array,
    inputs: tuple[Any, ...],
    constants: tuple[Any, ...],
) -> tuple[Array, Any]:
    """Returns `function(module, *inputs, *constants)`, or zeros at no cost if it is not active.

    The function returns a loss and one other value. The `constants` get no gradient.
    """
    graph, weights = nnx.split(module)

    def part(inputs: Any, constants: Any) -> tuple[Array, Any]:
        return function(nnx.merge(graph, inputs[0]), *inputs[1:], *constants)

    return _if_active(part, is_active, (weights, *inputs), constants)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _if_active(part: Part, active: Array, inputs: Any, constants: Any) -> tuple[Array, Any]:
    """The gradient is taken inside the branch.

    Otherwise the idle branch would have to fill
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


_if_active.defvjp(_with_gradient, _scale_gradient)
