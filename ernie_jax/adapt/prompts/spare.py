"""Embeddings that belong to no piece of the vocabulary, and train apart from it."""

from collections.abc import Sequence

import jax.numpy as jnp

from ernie_jax.data.schema import Batch, Head
from ernie_jax.model.backend import Backend
from ernie_jax.model.config import EncoderConfig
from ernie_jax.model.dropout import Noise
from ernie_jax.model.heads import Model
from ernie_jax.model.layers import Ids, weight
from ernie_jax.model.norm import States

SPARE = "spare"


def spare_ids(count: int) -> list[int]:
    """They are negative, so they suit any vocabulary."""
    return list(range(-1, -1 - count, -1))


class SpareModel(Model):
    def __init__(self, config: EncoderConfig, heads: Sequence[Head], rows: int) -> None:
        super().__init__(config, heads)
        self.spare = weight(rows, config.table_width)

    def encode(
        self, batch: Batch, backend: Backend, noise: Noise | None = None, only: Ids | None = None
    ) -> States:
        ids, table = batch.tokens, backend.replicate(self.encoder.tokens[...])
        pieces, spares = table[jnp.maximum(ids, 0)], self.spare[...][jnp.maximum(-1 - ids, 0)]
        embedded = jnp.where(ids[..., None] < 0, spares, pieces)
        return super().encode(batch._replace(tokens=embedded), backend, noise, only)
