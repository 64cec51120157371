"""The pre-training loss: each head's cross-entropy over its targets in the global batch."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from ernie_jax.data.schema import UNSCORED, Batch, Head
from ernie_jax.model.backend import Backend
from ernie_jax.model.dropout import Noise
from ernie_jax.model.heads import Model
from ernie_jax.model.norm import States

Scalars = dict[str, Array]
Scores = tuple[Array, Array]  # The summed loss, and how many predictions were right.


def count_targets(heads: Sequence[Head], batch: Batch) -> Scalars:
    """For each part of the model, the targets that train it."""
    counts = {head: (batch.targets[head.name].labels != UNSCORED).sum() for head in heads}
    zero = jnp.zeros((), jnp.int32)
    return {
        "encoder": sum(counts.values(), zero),
        "pooler": sum((n for head, n in counts.items() if head.level == "sentence"), zero),
        **{f"heads.{head.name}": n for head, n in counts.items()},
    }


def head_scores(
    model: Model, batch: Batch, totals: Scalars, backend: Backend, noise: Noise | None
) -> dict[str, Scores]:
    states = model.encode(batch, backend, noise)
    scores, pooled = {}, None
    for head in model.specs:
        layer, (positions, labels) = model.heads[head.name], batch.targets[head.name]
        if head.level == "token":
            scores[head.name] = cross_entropy(layer(states), labels)
        elif head.level == "sentence":
            # Every sentence-level head reads the same [CLS] positions.
            pooled = model.pool(_gather(states, positions)) if pooled is None else pooled
            scores[head.name] = cross_entropy(layer(pooled), labels)
        else:
            graph, weights = nnx.split(layer)
            inputs = weights, _gather(states, positions), model.encoder.tokens[...]
            active = totals[f"heads.{head.name}"] > 0
            scores[head.name] = _if_active(partial(_score_pieces, graph), active, inputs, labels)
    return scores


def pretraining_loss(
    model: Model, batch: Batch, totals: Scalars, key: Array | None, backend: Backend
) -> tuple[Array, Scalars]:
    """The loss and its metrics. Both add up over microbatches."""
    noise = None if key is None else Noise.for_rows(key, batch.row)
    scores = head_scores(model, batch, totals, backend, noise)
    losses = {
        name: loss / jnp.maximum(1, totals[f"heads.{name}"]) for name, (loss, _) in scores.items()
    }
    real = batch.segments > 0
    metrics = {f"loss.{name}": loss for name, loss in losses.items()}
    metrics["tokens"] = real.sum()
    metrics["attended"] = (real * (2.0 * batch.positions + 1)).sum()
    return sum((head.weight * losses[head.name] for head in model.specs), jnp.zeros(())), metrics


def cross_entropy(logits: Float[Array, "... classes"], labels: Int[Array, "..."]) -> Scores:
    logits = logits.astype(jnp.float32)
    # A comparison fuses with the softmax; a gather's gradient would be a second array of logits.
    is_label = jnp.arange(logits.shape[-1]) == labels[..., None]
    losses = jax.nn.logsumexp(logits, -1) - jnp.where(is_label, logits, 0).sum(-1)
    right = (logits.argmax(-1) == labels).sum(dtype=jnp.float32)
    return jnp.where(labels != UNSCORED, losses, 0).sum(), right


def _gather(states: States, positions: Array | None) -> States:
    """Within each row, so that sharded rows need no communication."""
    return jax.vmap(lambda row, places: row[places])(states, positions)


def _score_pieces(graph: Any, inputs: tuple[Any, Array, Array], labels: Array) -> Scores:
    weights, states, table = inputs
    return cross_entropy(nnx.merge(graph, weights)(states, table), labels)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _if_active(score: Callable[..., Scores], active: Array, inputs: Any, labels: Array) -> Scores:
    """`score(inputs, labels)`, or zeros at no cost.

    The gradient is taken inside the branch. Otherwise the idle branch would have to fill
    stand-ins for the logits, and the active one keep them until the backward pass.
    """
    scores: Scores = _or_zeros(score, active, inputs, labels)
    return scores


def _or_zeros(function: Callable[..., Any], active: Array, *arguments: Any) -> Any:
    def zeros(*arguments: Any) -> Any:
        return jax.tree.map(jnp.zeros_like, jax.eval_shape(function, *arguments))

    return jax.lax.cond(active, function, zeros, *arguments)


def _with_gradient(score: Callable[..., Scores], active: Array, inputs: Any, labels: Array) -> Any:
    def both(inputs: Any, labels: Array) -> tuple[Scores, Any]:
        (loss, right), gradient = jax.value_and_grad(score, has_aux=True)(inputs, labels)
        # Training does not report accuracy, which would cost a pass over the logits.
        return (loss, jnp.full_like(right, jnp.nan)), gradient

    return _or_zeros(both, active, inputs, labels)


def _scale_gradient(score: Callable[..., Scores], gradient: Any, cotangent: Scores) -> Any:
    return None, jax.tree.map(lambda g: (g * cotangent[0]).astype(g.dtype), gradient), None


_if_active.defvjp(_with_gradient, _scale_gradient)
