"""The encoder with an output layer for each objective."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from ernie_jax.data.schema import UNSCORED, Batch, Head
from ernie_jax.model.activation import ACTIVATIONS
from ernie_jax.model.backend import Backend
from ernie_jax.model.comparison import PartsHead
from ernie_jax.model.config import EncoderConfig
from ernie_jax.model.dropout import Noise
from ernie_jax.model.encoder import Encoder, Stack
from ernie_jax.model.layers import Dense, Ids, Norm, weight
from ernie_jax.model.norm import States
from ernie_jax.model.sampling import Candidates


class Transform(nnx.Module):
    """What comes before BERT's masked-LM output, and before every output of ModernBERT."""

    def __init__(self, config: EncoderConfig, outputs: int) -> None:
        self.config, use_bias = config, not config.is_modern
        self.dense = Dense(config.width, outputs, use_bias)
        self.norm = Norm(outputs, config.norm_epsilon, use_bias)

    def transform(self, x: States) -> States:
        return self.norm(ACTIVATIONS[self.config.activation](self.dense(x)))


class VocabularyHead(Transform):
    """Scores pieces against the encoder's own token embeddings."""

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__(config, config.table_width)
        self.bias = weight(config.padded_pieces)

    def __call__(
        self, x: States, table: Array, among: Any = slice(None)
    ) -> Float[Array, "rows slots pieces"]:
        """For the padded vocabulary, or only the pieces `among`."""
        return self._logits(self.transform(x), table, among)

    def sampled_loss(self, x: States, table: Array, labels: Ids, candidates: Candidates) -> Array:
        """Summed cross-entropy, with the `candidates` standing in for the whole vocabulary.

        Each counts for as many as it is unlikely to be drawn, so the softmax's sum is unbiased.
        A narrow encoder would otherwise spend most of its time on this head.
        """
        among, log_inclusion = candidates
        x = self.transform(x)
        others = self._logits(x, table, among).astype(jnp.float32) - log_inclusion
        others = jnp.where(among == labels[..., None], -1e9, others)
        own = (x.astype(jnp.float32) * table[labels]).sum(-1) + self.bias[...][labels]
        losses = jax.nn.softplus(jax.nn.logsumexp(others, -1) - own)
        return jnp.where(labels != UNSCORED, losses, 0).sum()

    def _logits(self, x: States, table: Array, among: Any) -> Array:
        return x @ table[among].astype(x.dtype).T + self._bias()[among].astype(x.dtype)

    def _bias(self) -> Array:
        is_piece = jnp.arange(self.config.padded_pieces) < self.config.pieces
        return jnp.where(is_piece, self.bias[...], -1e9)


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
        width = config.width
        self.pooler = Transform(config, width) if config.is_modern else Dense(width, width)
        self.heads: nnx.Dict[Any] = nnx.Dict({h.name: self.layer_for(h, config) for h in heads})

    def layer_for(self, head: Head, config: EncoderConfig) -> nnx.Module:
        if head.predicts_pieces:
            return VocabularyHead(config) if head.level == "vocabulary" else ReplacedHead(config)
        return PartsHead(config, head) if head.parts else Dense(config.width, head.classes)

    def encode(
        self, batch: Batch, backend: Backend, noise: Noise | None = None, only: Ids | None = None
    ) -> States:
        attend = partial(backend.attention, segments=batch.segments)
        ids = batch.tokens, batch.positions, batch.sentence_ids, batch.task
        return self.encoder(*ids, attend, backend, noise, only)

    def pool(self, summaries: States) -> States:
        """From the states of [CLS], or in the modern block from the examples' mean states."""
        if isinstance(self.pooler, Transform):
            return self.pooler.transform(summaries)
        activate = jnp.tanh if self.encoder.config.pooler == "tanh" else ACTIVATIONS["gelu"]
        return activate(self.pooler(summaries))


def example_means(states: States, segments: Ids, slots: int) -> Float[Array, "rows slots width"]:
    """Over all of an example's tokens, [CLS] and [SEP] too, as transformers takes them."""
    is_own = jax.nn.one_hot(segments - 1, slots, axis=1)
    sums = jnp.matmul(is_own, states.astype(jnp.float32), precision="highest")
    return sums / jnp.maximum(1, is_own.sum(2, keepdims=True))
