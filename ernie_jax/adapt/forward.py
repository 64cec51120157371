"""Forward passes over packed windows, which give a new head's logits or pooled states."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ernie_jax.adapt.batching import HEAD
from ernie_jax.data.schema import Batch
from ernie_jax.model.dropout import dropout, dropout_rng
from ernie_jax.model.kernels.backend import Backend
from ernie_jax.model.model import Model, example_means


def logits(
    model: Model, batch: Batch, backend: Backend, key: Array | None = None
) -> Float[Array, "rows slots_or_length classes"]:
    """Returns logits, in float32 for the sake of regression. A `key` turns dropout on."""
    config, by_window = model.encoder.config, model.specs[0].level == "sentence"
    summarize = mean_states if config.is_modern else first_states
    states = (summarize if by_window else _all_states)(model, batch, backend, key)
    with jax.default_matmul_precision("highest"):
        # ModernBERT's token classifiers have this layer too.
        states = model.pool(states) if by_window or config.is_modern else states
        rng = dropout_rng(batch, key, states.shape[1])
        outputs: Array = model.heads[HEAD](
            dropout(states, rng and rng.fold_in(config.layers), config.dropout)
        )
    return outputs


def first_states(
    model: Model, batch: Batch, backend: Backend, key: Array | None = None
) -> Float[Array, "rows slots width"]:
    only = batch.targets[HEAD].positions
    return model.encode(batch, backend, dropout_rng(batch, key), only).astype(jnp.float32)


def mean_states(
    model: Model, batch: Batch, backend: Backend, key: Array | None = None
) -> Float[Array, "rows slots width"]:
    slots = batch.targets[HEAD].labels.shape[1]
    return example_means(_all_states(model, batch, backend, key), batch.segments, slots)


def _all_states(model: Model, batch: Batch, backend: Backend, key: Array | None) -> Array:
    return model.encode(batch, backend, dropout_rng(batch, key)).astype(jnp.float32)


POOLINGS = {"mean": mean_states, "cls": first_states}
