"""Skipping a costly part of the loss, and its gradient, in a step that has no targets for it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from flax import nnx
from jaxtyping import Array

# Maps inputs and constants to a loss and an auxiliary value, which has no gradient.
LossFn = Callable[[Any, Any], tuple[Array, Any]]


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

    def loss_fn(inputs: Any, constants: Any) -> tuple[Array, Any]:
        return function(nnx.merge(graph, inputs[0]), *inputs[1:], *constants)

    return _if_active(loss_fn, is_active, (weights, *inputs), constants)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _if_active(loss_fn: LossFn, active: Array, inputs: Any, constants: Any) -> tuple[Array, Any]:
    """Runs `loss_fn` if active, and takes its gradient inside the same branch.

    Otherwise the idle branch would have to allocate placeholders for the logits, and the active one
    would keep the logits until the backward pass.
    """
    result: tuple[Array, Any] = _or_zeros(loss_fn, active, inputs, constants)
    return result


def _or_zeros(function: Callable[..., Any], active: Array, *arguments: Any) -> Any:
    def zeros(*arguments: Any) -> Any:
        return jax.tree.map(jax.numpy.zeros_like, jax.eval_shape(function, *arguments))

    return jax.lax.cond(active, function, zeros, *arguments)


def _with_gradient(loss_fn: LossFn, active: Array, inputs: Any, constants: Any) -> Any:
    return _or_zeros(jax.value_and_grad(loss_fn, has_aux=True), active, inputs, constants)


def _scale_gradient(loss_fn: LossFn, gradient: Any, cotangent: tuple[Array, Any]) -> Any:
    return None, jax.tree.map(lambda g: (g * cotangent[0]).astype(g.dtype), gradient), None


_if_active.defvjp(_with_gradient, _scale_gradient)
