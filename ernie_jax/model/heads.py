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
from ernie_jax.model.encoder import Dense, Encoder, Ids, Norm, Stack, weight
from ernie_jax.model.norm import States


class VocabularyHead(nnx.Module):
    """Scores pieces against the encoder's own token embeddings."""

    def __init__(self, config: EncoderConfig) -> None:
        self.config = config
        self.dense = Dense(config.width, config.table_width)
        self.norm = Norm(config.table_width, config.norm_epsilon)
        self.bias = weight(config.padded_pieces)

    def __call__(
        self, x: States, table: Array, among: Any = slice(None)
    ) -> Float[Array, "rows slots pieces"]:
        """For the padded vocabulary, or only the pieces `among`."""
        x = self.norm(ACTIVATIONS[self.config.activation](self.dense(x)))
        is_piece = jnp.arange(self.config.padded_pieces) < self.config.pieces
        bias = jnp.where(is_piece, self.bias[...], -1e9)[among]
        return x @ table[among].astype(x.dtype).T + bias.astype(x.dtype)


class Detector(nnx.Module):
    """A logit for each token, which is positive if the token seems replaced."""

    def __init__(self, config: EncoderConfig) -> None:
        self.config = config
        self.dense, self.verdict = Dense(config.width, config.width), Dense(config.width, 1)

    def __call__(self, x: States) -> Float[Array, "rows length"]:
        return self.verdict(ACTIVATIONS[self.config.activation](self.dense(x)))[..., 0]


class Generator(Stack):
    """A small masked LM on the encoder's embeddings."""

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__(config.generator)
        self.pieces = VocabularyHead(config.generator)


class ReplacedHead(Detector):
    def __init__(self, config: EncoderConfig) -> None:
        super().__init__(config)
        self.generator = Generator(config)


class Model(nnx.Module):
    def __init__(self, config: EncoderConfig, heads: Sequence[Head]) -> None:
        self.specs = tuple(heads)
        self.encoder = Encoder(config)
        self.pooler = Dense(config.width, config.width)
        self.heads: nnx.Dict[Any] = nnx.Dict({h.name: self.layer_for(h, config) for h in heads})

    def layer_for(self, head: Head, config: EncoderConfig) -> nnx.Module:
        if head.predicts_pieces:
            return VocabularyHead(config) if head.level == "vocabulary" else ReplacedHead(config)
        return Dense(config.width, head.classes)

    def encode(
        self, batch: Batch, backend: Backend, noise: Noise | None = None, only: Ids | None = None
    ) -> States:
        attend = partial(backend.attention, segments=batch.segments)
        ids = batch.tokens, batch.positions, batch.sentence_ids, batch.task
        return self.encoder(*ids, attend, backend, noise, only)

    def pool(self, first_states: States) -> States:
        activate = jnp.tanh if self.encoder.config.pooler == "tanh" else ACTIVATIONS["gelu"]
        return activate(self.pooler(first_states))
