"""What the model computes from packed windows: a new head's logits, or pooled states."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ernie_jax.adapt.packing import HEAD
from ernie_jax.data.schema import Batch
from ernie_jax.model.backend import Backend
from ernie_jax.model.dropout import dropout, noise_for
from ernie_jax.model.heads import Model


def logits(
    model: Model, batch: Batch, backend: Backend, key: Array | None = None
) -> Float[Array, "rows slots_or_length classes"]:
    """With dropout if there is a key. The head works in float32, which a regression needs."""
    config, by_window = model.encoder.config, model.specs[0].level == "sentence"
    only = batch.targets[HEAD].positions if by_window else None
    states = model.encode(batch, backend, noise_for(batch, key), only).astype(jnp.float32)
    with jax.default_matmul_precision("highest"):
        states = model.pool(states) if by_window else states
        last = noise_for(batch, key, states.shape[1])
        found: Array = model.heads[HEAD](
            dropout(states, last and last.at(config.layers), config.dropout)
        )
    return found


def first_states(model: Model, batch: Batch, backend: Backend) -> Float[Array, "rows slots width"]:
    return model.encode(batch, backend, only=batch.targets[HEAD].positions).astype(jnp.float32)


def mean_states(model: Model, batch: Batch, backend: Backend) -> Float[Array, "rows slots width"]:
    """Over all of a window's tokens, [CLS] and [SEP] too, as sentence-transformers does."""
    slots = batch.targets[HEAD].labels.shape[1]
    is_own = jax.nn.one_hot(batch.segments - 1, slots, axis=1)
    states = model.encode(batch, backend).astype(jnp.float32)
    sums = jnp.matmul(is_own, states, precision="highest")
    return sums / jnp.maximum(1, is_own.sum(2, keepdims=True))


POOLINGS = {"mean": mean_states, "cls": first_states}
