"""One training step, for any loss."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from ernie_jax.model.parameters import Parameters
from ernie_jax.train import optimizer
from ernie_jax.train.config import Optimizer
from ernie_jax.train.mesh import AnyMesh, mapped_over_rows, place_weights, summed_over_rows

Scalars = dict[str, Array]


class State(NamedTuple):
    parameters: Parameters
    optimizer: optimizer.OptimizerState


class Inputs(NamedTuple):
    """A step's inputs. All that varies is data, so one compiled step does for a whole run."""

    batch: Any  # Any tree of arrays whose first axis is the rows.
    rate: Any
    key: Any
    frozen: Any = None  # Weights that the loss reads and the step leaves alone.


class GlobalLoss(NamedTuple):
    """A term that compares rows across the global batch, as an in-batch contrastive loss does."""

    # From (weights, frozen, rows, key) to arrays whose first axis is those rows.
    features: Callable[[Parameters, Any, Any, Array], Any]
    # From every row's features, and the whole batch, to a loss and metrics.
    loss: Callable[[Any, Any], tuple[Array, Scalars]]


@dataclass(frozen=True)
class LossFunction:
    """What a step minimizes. Its result is the same for any mesh and any microbatching."""

    # From a whole batch to the count of each part's targets. A part with none is not updated.
    count: Callable[[Any], Scalars]
    # From (weights, frozen, rows, counts, key) to a loss and metrics that add up over the rows.
    loss: Callable[[Parameters, Any, Any, Scalars, Array], tuple[Array, Scalars]]
    # From the weights and a whole batch to the batch that is trained on. It has no gradient.
    prepare: Callable[[Parameters, Any], Any] = lambda weights, batch: batch
    global_loss: GlobalLoss | None = None  # Added to `loss`.


class _Shared(NamedTuple):
    """What every microbatch and every device reads."""

    parameters: Parameters
    frozen: Any
    counts: Scalars
    key: Array


def gradients(
    loss_fn: LossFunction,
    parameters: Parameters,
    inputs: Inputs,
    mesh: AnyMesh,
    microbatches: int = 1,
) -> tuple[Parameters, Scalars, Scalars]:
    """Returns the whole batch's gradient, metrics and target counts.

    A global loss takes two passes (Gao et al., 2021). The first finds every row's features and the
    loss's gradient by them, and the second carries that to the weights, one microbatch at a time.
    """
    batch, term = loss_fn.prepare(parameters, inputs.batch), loss_fn.global_loss
    counts, cotangents, global_value = loss_fn.count(batch), None, 0
    global_metrics: Scalars = {}
    shared = _Shared(parameters, inputs.frozen, counts, inputs.key)

    def features_of(shared: _Shared, rows: Any) -> Any:
        return term and term.features(shared.parameters, shared.frozen, rows, shared.key)

    def gradient_of(shared: _Shared, microbatch: Any) -> tuple[Parameters, Scalars]:
        rows, cotangents = microbatch

        def objective(parameters: Parameters) -> tuple[Array, Scalars]:
            loss, metrics = loss_fn.loss(parameters, shared.frozen, rows, shared.counts, shared.key)
            metrics = {**metrics, "loss": loss}
            if term:
                features = features_of(shared._replace(parameters=parameters), rows)
                loss += optax.tree.vdot(features, cotangents)
            return loss, metrics

        return jax.grad(objective, has_aux=True)(shared.parameters)

    if term:
        features = mapped_over_rows(partial(_map, features_of, microbatches), mesh)(shared, batch)
        differentiate = jax.value_and_grad(term.loss, has_aux=True)
        (global_value, global_metrics), cotangents = differentiate(features, batch)
    summed = summed_over_rows(partial(_accumulate, gradient_of, microbatches), mesh)
    gradient, metrics = summed(shared, (batch, cotangents))
    return gradient, {**metrics, **global_metrics, "loss": metrics["loss"] + global_value}, counts


def _accumulate(function: Callable[..., Any], microbatches: int, shared: Any, batch: Any) -> Any:
    """Sums `function(shared, microbatch)` over the microbatches."""
    if microbatches == 1:
        return function(shared, batch)

    def add(total: Any, part: Any) -> tuple[Any, None]:
        return jax.tree.map(jnp.add, total, function(shared, part)), None

    parts = _split(batch, microbatches)
    shapes = jax.eval_shape(function, shared, jax.tree.map(lambda x: x[0], parts))
    return jax.lax.scan(add, jax.tree.map(jnp.zeros_like, shapes), parts)[0]


def _map(function: Callable[..., Any], microbatches: int, shared: Any, batch: Any) -> Any:
    """Applies `function(shared, microbatch)`, and puts its rows back in the batch's order."""
    results = jax.lax.map(partial(function, shared), _split(batch, microbatches))
    return jax.tree.map(lambda x: x.swapaxes(0, 1).reshape(-1, *x.shape[2:]), results)


def _split(batch: Any, count: int) -> Any:
    """Splits a batch by taking every `count`-th row, so that every row stays on its device."""
    return jax.tree.map(lambda x: x.reshape(-1, count, *x.shape[1:]).swapaxes(0, 1), batch)


def abstract_state(shapes: Parameters, config: Optimizer, mesh: AnyMesh) -> State:
    """Returns the state's shapes and shardings, without allocating it."""
    moments = jax.eval_shape(partial(optimizer.initial_state, config), shapes)
    state: State = place_weights(State(shapes, moments), mesh)
    return state


def fresh_state(parameters: Parameters, config: Optimizer, abstract: State) -> State:
    start = jax.jit(
        partial(optimizer.initial_state, config), out_shardings=_places(abstract.optimizer)
    )
    return State(parameters, start(parameters))


def make_step(
    loss_fn: LossFunction,
    config: Optimizer,
    abstract: State,
    microbatches: int,
    options: dict[str, Any],
) -> jax.stages.Wrapped:
    """Compiles a function from (state, inputs) to (state, metrics) that donates the old state."""
    mesh = jax.tree.leaves(abstract)[0].sharding.mesh

    def step(state: State, inputs: Inputs) -> tuple[State, Scalars]:
        gradient, metrics, counts = gradients(loss_fn, state.parameters, inputs, mesh, microbatches)
        parameters, moments, norm = optimizer.update(config, *state, gradient, inputs.rate, counts)
        targets = {f"targets.{part}": count for part, count in counts.items()}
        return State(parameters, moments), {**metrics, **targets, "gradient_norm": norm}

    return jax.jit(
        step, out_shardings=(_places(abstract), None), donate_argnums=0, compiler_options=options
    )


def _places(abstract: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.sharding, abstract)
