"""The pre-training loss: each head's cross-entropy over its targets in the global batch."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from ernie_jax.data.schema import UNSCORED, Batch, Head, Targets
from ernie_jax.model.backend import Backend
from ernie_jax.model.dropout import Noise, noise_for
from ernie_jax.model.heads import Model, example_means
from ernie_jax.model.idle import if_active
from ernie_jax.model.layers import gather
from ernie_jax.model.norm import States
from ernie_jax.model.sampling import draw, draw_candidates

Scalars = dict[str, Array]
Scores = tuple[Array, Array]  # The summed loss, and how many predictions were right.
_ALL = "all states"  # No objective can have this name.


def count_targets(heads: Sequence[Head], batch: Batch) -> Scalars:
    """For each part of the model that may be idle, the targets that train it."""
    counts = {head: (batch.targets[head.name].labels != UNSCORED).sum() for head in heads}
    zero = jnp.zeros((), jnp.int32)
    totals = {
        "pooler": sum((n for head, n in counts.items() if head.level == "sentence"), zero),
        **{f"heads.{head.name}": n for head, n in counts.items()},
    }
    for head in (head for head in heads if head.level == "replaced"):
        totals[f"heads.{head.name}.generator"] = counts[head]
        totals[f"heads.{head.name}"] = batch.real.sum() * (counts[head] > 0)
    return totals


def head_scores(
    model: Model,
    batch: Batch,
    totals: Scalars,
    backend: Backend,
    key: Array | None,
    piece_counts: np.ndarray | None = None,
) -> dict[str, Scores]:
    """With a `key`, as in training: with dropout, and any softmax sampled by the `piece_counts`.

    A `replaced` head adds NAME.generator: that one's loss, and how many pieces it changed.
    """
    scores, noise = {}, noise_for(batch, key)
    for name in (head.name for head in model.specs if head.level == "replaced"):
        batch, loss = _fill_in(model, name, batch, totals, backend, noise)
        scores[f"{name}.generator"] = loss, (batch.targets[name].labels == 1).sum()
    states = _states_by_head(model, batch, backend, noise)
    for head in model.specs:
        layer, labels = model.heads[head.name], batch.targets[head.name].labels
        if head.level == "vocabulary" or head.parts:
            graph, weights = nnx.split(layer)
            score = partial(_score, graph)
            constants: tuple[Array, ...] = ()
            if head.parts:
                inputs = weights, states[_ALL], states[head.name]
                constants = batch.segments, batch.sentence_ids
            else:
                inputs = weights, states[head.name], model.encoder.tokens[...]
            if head.candidates and key is not None:
                counts = np.ones(head.classes) if piece_counts is None else piece_counts
                score = partial(_score_sampled, graph)
                constants = draw_candidates(counts, head.candidates, key)
            active = totals[f"heads.{head.name}"] > 0
            scores[head.name] = if_active(score, active, inputs, (labels, constants))
        else:
            logits = layer(states[head.name])
            if head.level == "replaced":
                logits = jnp.stack([jnp.zeros_like(logits), logits], -1)
            scores[head.name] = score_classes(logits, labels)
    return scores


def _states_by_head(
    model: Model, batch: Batch, backend: Backend, noise: Noise | None
) -> dict[str, States]:
    """What each head reads, and the states of every position if any head needs those."""
    # Every sentence-level head reads the same pooled states.
    readers = {h.name: "pooler" if h.level == "sentence" else h.name for h in model.specs}
    wanted = {reader: batch.targets[name].positions for name, reader in readers.items()}
    some = {reader: at for reader, at in wanted.items() if at is not None}
    pools_means = "pooler" in some and model.encoder.config.is_modern
    if len(some) == len(wanted) and not pools_means and not any(h.parts for h in model.specs):
        states = model.encode(batch, backend, noise, jnp.concatenate(list(some.values()), 1))
        ends = np.cumsum([at.shape[1] for at in some.values()])
        read = dict(zip(some, jnp.split(states, ends[:-1], 1), strict=True))
    else:
        states = model.encode(batch, backend, noise)
        read = dict.fromkeys(wanted, states) | {r: gather(states, at) for r, at in some.items()}
        readers[_ALL], read[_ALL] = _ALL, states
    if pools_means:
        slots = some["pooler"].shape[1]
        read["pooler"] = example_means(states, batch.segments, slots).astype(states.dtype)
    if "pooler" in read:
        read["pooler"] = model.pool(read["pooler"])
    return {name: read[reader] for name, reader in readers.items()}


def pretraining_loss(
    model: Model,
    batch: Batch,
    totals: Scalars,
    key: Array | None,
    backend: Backend,
    piece_counts: np.ndarray | None = None,
) -> tuple[Array, Scalars]:
    """The loss and its metrics. Both add up over microbatches."""
    scores = head_scores(model, batch, totals, backend, key, piece_counts)
    losses = {
        name: loss / jnp.maximum(1, totals[f"heads.{name}"]) for name, (loss, _) in scores.items()
    }
    metrics = {f"loss.{name}": loss for name, loss in losses.items()}
    metrics["tokens"] = batch.real.sum()
    metrics["attended"] = batch.attended
    weights = {head.name: head.weight for head in model.specs}
    total = sum((weights.get(name, 1) * loss for name, loss in losses.items()), jnp.zeros(()))
    return total, metrics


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


def _score(graph: Any, inputs: tuple[Any, ...], constants: tuple[Array, Any]) -> Scores:
    (weights, *arrays), (labels, ids) = inputs, constants
    return score_classes(nnx.merge(graph, weights)(*arrays, *ids), labels)


def _score_sampled(graph: Any, inputs: tuple[Any, ...], constants: Any) -> Scores:
    """Training does not count right answers."""
    (weights, states, table), (labels, candidates) = inputs, constants
    return nnx.merge(graph, weights).sampled_loss(states, table, labels, candidates), jnp.zeros(())


def _fill_in(
    model: Model, name: str, batch: Batch, totals: Scalars, backend: Backend, noise: Noise | None
) -> tuple[Batch, Array]:
    """The batch with the generator's pieces and the detector's labels, and the generator's loss."""
    at, hidden, _ = targets = batch.targets[name]
    assert at is not None
    x = model.encoder.embed(batch.tokens, batch.positions, batch.sentence_ids, batch.task, backend)
    graph, weights = nnx.split(model.heads[name].generator)
    active = totals[f"heads.{name}"] > 0
    loss, drawn = if_active(
        partial(_generate, graph, backend),
        active,
        (weights, x, model.encoder.tokens[...]),
        (batch.positions, batch.segments, targets, noise and noise.at(model.encoder.config.layers)),
    )
    at = jnp.where(hidden == UNSCORED, batch.tokens.shape[1], at)
    put = jax.vmap(lambda row, places, values: row.at[places].set(values, mode="drop"))
    # A lucky draw counts as the original.
    replaced = put(0 * batch.tokens, at, (drawn != hidden).astype(jnp.int32))
    labels = jnp.where(active & batch.real, replaced, UNSCORED)
    targets_now = batch.targets | {name: Targets(None, labels)}
    return batch._replace(tokens=put(batch.tokens, at, drawn), targets=targets_now), loss


def _generate(graph: Any, backend: Backend, inputs: Any, constants: Any) -> tuple[Array, Array]:
    (weights, x, table), (positions, segments, targets, noise) = inputs, constants
    generator, attend = nnx.merge(graph, weights), partial(backend.attention, segments=segments)
    # The fused kernels were chosen for the encoder's width.
    backend = replace(backend, add_norm=Backend.add_norm, activate=Backend.activate)
    states = generator.transform(x, positions, attend, backend, noise, targets.positions)
    logits = generator.pieces(states, table)
    chances = jax.nn.softmax(jax.lax.stop_gradient(logits).astype(jnp.float32))
    return cross_entropy(logits, targets.labels), draw(chances, targets.draws)
