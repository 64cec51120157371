"""Virtual tokens: trainable embeddings that are not part of the vocabulary."""

from collections.abc import Sequence

import jax.numpy as jnp

from ernie_jax.data.schema import Batch, Head
from ernie_jax.model.config import EncoderConfig
from ernie_jax.model.dropout import DropoutRng
from ernie_jax.model.kernels.backend import Backend
from ernie_jax.model.kernels.norm import States
from ernie_jax.model.layers import Ids, weight
from ernie_jax.model.model import Model

VIRTUAL_TOKENS = "spare"


def virtual_ids(count: int) -> list[int]:
    """Returns ids for virtual tokens. They are negative, so they clash with no vocabulary."""
    return list(range(-1, -1 - count, -1))


class VirtualTokenModel(Model):
    def __init__(self, config: EncoderConfig, heads: Sequence[Head], rows: int) -> None:
        super().__init__(config, heads, rngs=None)
        self.spare = weight(rows, config.table_width)

    def encode(
        self, batch: Batch, backend: Backend, rng: DropoutRng | None = None, only: Ids | None = None
    ) -> States:
        ids, table = batch.tokens, backend.replicate(self.encoder.tokens[...])
        ordinary, virtual = table[jnp.maximum(ids, 0)], self.spare[...][jnp.maximum(-1 - ids, 0)]
        embedded = jnp.where(ids[..., None] < 0, virtual, ordinary)
        return super().encode(batch._replace(tokens=embedded), backend, rng, only)
