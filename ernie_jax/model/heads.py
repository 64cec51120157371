"""The encoder with an output layer for each objective."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from ernie_jax.data.schema import Batch, Head
from ernie_jax.model.activation import ACTIVATIONS
from ernie_jax.model.backend import Backend
from ernie_jax.model.config import EncoderConfig
from ernie_jax.model.dropout import Noise
from ernie_jax.model.encoder import Dense, Encoder, Ids, Norm, weight
from ernie_jax.model.norm import States


class VocabularyHead(nnx.Module):
    """Scores pieces against the encoder's own token embeddings."""

    def __init__(self, config: EncoderConfig) -> None:
        self.config = config
        self.dense, self.norm = Dense(config.width, config.width), Norm(config)
        self.bias = weight(config.padded_pieces)

    def __call__(self, x: States, table: Array) -> Float[Array, "rows slots padded_pieces"]:
        x = self.norm(ACTIVATIONS[self.config.activation](self.dense(x)))
        is_piece = jnp.arange(self.config.padded_pieces) < self.config.pieces
        bias = jnp.where(is_piece, self.bias[...], -1e9)
        return x @ table.astype(x.dtype).T + bias.astype(x.dtype)


class Model(nnx.Module):
    def __init__(self, config: EncoderConfig, heads: Sequence[Head]) -> None:
        self.specs = tuple(heads)
        self.encoder = Encoder(config)
        self.pooler = Dense(config.width, config.width)
        self.heads: nnx.Dict[Any] = nnx.Dict(
            {
                head.name: VocabularyHead(config)
                if head.level == "vocabulary"
                else Dense(config.width, head.classes)
                for head in heads
            }
        )

    def encode(
        self, batch: Batch, backend: Backend, noise: Noise | None = None, only: Ids | None = None
    ) -> States:
        attend = partial(backend.attention, segments=batch.segments)
        ids = batch.tokens, batch.positions, batch.sentence_ids, batch.task
        return self.encoder(*ids, attend, backend, noise, only)

    def pool(self, first_states: States) -> States:
        return jnp.tanh(self.pooler(first_states))
