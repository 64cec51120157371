"""The pre-training loss: each head's cross-entropy over its targets in the global batch."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from ernie_jax.data.schema import UNSCORED, Batch, Head
from ernie_jax.model.backend import Backend
from ernie_jax.model.dropout import Noise
from ernie_jax.model.encoder import gather
from ernie_jax.model.heads import Model
from ernie_jax.model.norm import States

Scalars = dict[str, Array]
Scores = tuple[Array, Array]  # The summed loss, and how many predictions were right.


def count_targets(heads: Sequence[Head], batch: Batch) -> Scalars:
    """For each part of the model that may be idle, the targets that train it."""
    counts = {head: (batch.targets[head.name].labels != UNSCORED).sum() for head in heads}
    zero = jnp.zeros((), jnp.int32)
    return {
        "pooler": sum((n for head, n in counts.items() if head.level == "sentence"), zero),
        **{f"heads.{head.name}": n for head, n in counts.items()},
    }


def head_scores(
    model: Model, batch: Batch, totals: Scalars, backend: Backend, noise: Noise | None
) -> dict[str, Scores]:
    states, scores = _states_by_head(model, batch, backend, noise), {}
    for head in model.specs:
        layer, labels = model.heads[head.name], batch.targets[head.name].labels
        if head.level == "vocabulary":
            graph, weights = nnx.split(layer)
            inputs = weights, states[head.name], model.encoder.tokens[...]
            active = totals[f"heads.{head.name}"] > 0
            scores[head.name] = _if_active(partial(_score_pieces, graph), active, inputs, labels)
        else:
            scores[head.name] = score_classes(layer(states[head.name]), labels)
    return scores


def _states_by_head(
    model: Model, batch: Batch, backend: Backend, noise: Noise | None
) -> dict[str, States]:
    """What each head reads."""
    # Every sentence-level head reads the same pooled [CLS] positions.
    readers = {h.name: "pooler" if h.level == "sentence" else h.name for h in model.specs}
    wanted = {reader: batch.targets[name].positions for name, reader in readers.items()}
    some = {reader: at for reader, at in wanted.items() if at is not None}
    if len(some) == len(wanted):
        states = model.encode(batch, backend, noise, jnp.concatenate(list(some.values()), 1))
        ends = np.cumsum([at.shape[1] for at in some.values()])
        read = dict(zip(some, jnp.split(states, ends[:-1], 1), strict=True))
    else:
        states = model.encode(batch, backend, noise)
        read = dict.fromkeys(wanted, states) | {r: gather(states, at) for r, at in some.items()}
    if "pooler" in read:
        read["pooler"] = model.pool(read["pooler"])
    return {name: read[reader] for name, reader in readers.items()}


def pretraining_loss(
    model: Model, batch: Batch, totals: Scalars, key: Array | None, backend: Backend
) -> tuple[Array, Scalars]:
    """The loss and its metrics. Both add up over microbatches."""
    noise = None if key is None else Noise.for_rows(key, batch.row, batch.tokens.shape[1])
    scores = head_scores(model, batch, totals, backend, noise)
    losses = {
        name: loss / jnp.maximum(1, totals[f"heads.{name}"]) for name, (loss, _) in scores.items()
    }
    real = batch.segments > 0
    metrics = {f"loss.{name}": loss for name, loss in losses.items()}
    metrics["tokens"] = real.sum()
    metrics["attended"] = (real * (2.0 * batch.positions + 1)).sum()
    return sum((head.weight * losses[head.name] for head in model.specs), jnp.zeros(())), metrics


def score_classes(logits: Float[Array, "... classes"], labels: Int[Array, "..."]) -> Scores:
    return cross_entropy(logits, labels), (logits.argmax(-1) == labels).sum(dtype=jnp.float32)


@jax.custom_vjp
def cross_entropy(logits: Float[Array, "... classes"], labels: Int[Array, "..."]) -> Array:
    """Summed over the scored labels. Its gradient takes one pass; autodiff's takes several."""
    return _cross_entropy(logits, labels)[0]


def _cross_entropy(logits: Array, labels: Array) -> tuple[Array, Any]:
    log_sum = jax.nn.logsumexp(logits.astype(jnp.float32), -1)
    chosen = jnp.take_along_axis(logits, labels[..., None], -1)[..., 0]
    return jnp.where(labels != UNSCORED, log_sum - chosen, 0).sum(), (logits, log_sum, labels)


def _cross_entropy_gradient(saved: Any, cotangent: Array) -> tuple[Array, None]:
    logits, log_sum, labels = saved
    error = jnp.exp(logits - log_sum[..., None]) - jax.nn.one_hot(labels, logits.shape[-1])
    weight = jnp.where(labels != UNSCORED, cotangent, 0)
    return (error * weight[..., None]).astype(logits.dtype), None


cross_entropy.defvjp(_cross_entropy, _cross_entropy_gradient)


def _score_pieces(graph: Any, inputs: tuple[Any, Array, Array], labels: Array) -> Scores:
    weights, states, table = inputs
    return score_classes(nnx.merge(graph, weights)(states, table), labels)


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
