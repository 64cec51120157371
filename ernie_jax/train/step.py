"""One training step, for any loss."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from ernie_jax.model.parameters import Parameters
from ernie_jax.train import optimizer
from ernie_jax.train.config import Optimizer
from ernie_jax.train.mesh import AnyMesh, place_weights, summed_over_rows

Scalars = dict[str, Array]


class State(NamedTuple):
    parameters: Parameters
    optimizer: optimizer.OptimizerState


class Inputs(NamedTuple):
    """All that differs between steps is data, so one compiled step serves a whole run."""

    batch: Any  # Any tree of arrays whose first axis is the rows.
    rate: Any
    key: Any
    frozen: Any = None  # Weights that the loss reads and the step leaves alone.


@dataclass(frozen=True)
class Goal:
    # The targets that a whole batch has for the parts of the model that rest without any.
    count: Callable[[Any], Scalars]
    # (weights, frozen, rows, counts, key) to a loss and metrics that add up over microbatches.
    loss: Callable[[Parameters, Any, Any, Scalars, Array], tuple[Array, Scalars]]
    # From the weights and a whole batch to the batch that is trained on. It has no gradient.
    prepare: Callable[[Parameters, Any], Any] = lambda weights, batch: batch


def gradients(
    goal: Goal, parameters: Parameters, inputs: Inputs, mesh: AnyMesh, microbatches: int = 1
) -> tuple[Parameters, Scalars, Scalars]:
    """The whole batch's gradient, metrics and target counts."""

    def of_rows(whole: Any, batch: Any) -> tuple[Parameters, Scalars]:
        parameters, frozen, counts, key = whole
        differentiate = jax.value_and_grad(goal.loss, has_aux=True)
        (loss, metrics), gradient = differentiate(parameters, frozen, batch, counts, key)
        return gradient, {**metrics, "loss": loss}

    batch = goal.prepare(parameters, inputs.batch)
    counts = goal.count(batch)
    of_all = summed_over_rows(partial(_in_turns, of_rows, microbatches), mesh)
    gradient, metrics = of_all((parameters, inputs.frozen, counts, inputs.key), batch)
    return gradient, metrics, counts


def _in_turns(function: Callable[[Any, Any], Any], turns: int, whole: Any, batch: Any) -> Any:
    """`function(whole, batch)`, added up over parts of the batch."""
    if turns == 1:
        return function(whole, batch)

    def deal(x: Array) -> Array:
        # Dealt like cards, so that every row stays on its device.
        return x.reshape(-1, turns, *x.shape[1:]).swapaxes(0, 1)

    def add(total: Any, part: Any) -> tuple[Any, None]:
        return jax.tree.map(jnp.add, total, function(whole, part)), None

    dealt = jax.tree.map(deal, batch)
    shapes = jax.eval_shape(function, whole, jax.tree.map(lambda x: x[0], dealt))
    return jax.lax.scan(add, jax.tree.map(jnp.zeros_like, shapes), dealt)[0]


def abstract_state(shapes: Parameters, config: Optimizer, mesh: AnyMesh) -> State:
    """The state's shapes and shardings, with no memory behind them."""
    moments = jax.eval_shape(partial(optimizer.initial_state, config), shapes)
    state: State = place_weights(State(shapes, moments), mesh)
    return state


def fresh_state(parameters: Parameters, config: Optimizer, abstract: State) -> State:
    start = jax.jit(
        partial(optimizer.initial_state, config), out_shardings=_places(abstract.optimizer)
    )
    return State(parameters, start(parameters))


def make_step(
    goal: Goal, config: Optimizer, abstract: State, microbatches: int, options: dict[str, Any]
) -> jax.stages.Wrapped:
    """A function from (state, inputs) to (state, metrics). It reuses the old state's memory."""
    mesh = jax.tree.leaves(abstract)[0].sharding.mesh

    def step(state: State, inputs: Inputs) -> tuple[State, Scalars]:
        gradient, metrics, counts = gradients(goal, state.parameters, inputs, mesh, microbatches)
        parameters, moments, norm = optimizer.update(config, *state, gradient, inputs.rate, counts)
        targets = {f"targets.{part}": count for part, count in counts.items()}
        return State(parameters, moments), {**metrics, **targets, "gradient_norm": norm}

    return jax.jit(
        step, out_shardings=(_places(abstract), None), donate_argnums=0, compiler_options=options
    )


def _places(abstract: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.sharding, abstract)
