"""The masked language model's head."""

from dataclasses import replace
from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from ernie_jax.data.schema import UNSCORED, Head
from ernie_jax.model.config import EncoderConfig
from ernie_jax.model.heads.base import HeadInputs, OutputHead, Scores, score_classes
from ernie_jax.model.heads.idle import unless_idle
from ernie_jax.model.kernels.activation import ACTIVATIONS
from ernie_jax.model.kernels.norm import States
from ernie_jax.model.layers import Dense, Ids, Norm, weight
from ernie_jax.model.sampling import Candidates, draw_candidates


class Transform(nnx.Module):
    """The dense layer and norm before BERT's masked-LM output and every output of ModernBERT."""

    def __init__(self, config: EncoderConfig, outputs: int) -> None:
        self.config, use_bias = config, not config.is_modern
        self.dense = Dense(config.width, outputs, use_bias)
        self.norm = Norm(outputs, config.norm_epsilon, use_bias)

    def transform(self, x: States) -> States:
        return self.norm(ACTIVATIONS[self.config.activation](self.dense(x)))


class VocabularyHead(Transform, OutputHead):
    """Predicts tokens, with an output matrix that is tied to the encoder's embeddings."""

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__(config, config.table_width)
        self.bias = weight(config.padded_vocab_size)

    @classmethod
    def create(cls, config: EncoderConfig, spec: Head) -> Self:
        return cls(config)

    def __call__(
        self, x: States, table: Array, ids: Any = slice(None)
    ) -> Float[Array, "rows slots vocab_size"]:
        """Returns logits for the padded vocabulary, or only for the token ids in `ids`."""
        return self._logits(self.transform(x), table, ids)

    def score(self, inputs: HeadInputs) -> Scores:
        def full(head: Self, x: States, table: Array, labels: Ids) -> tuple[Array, Array]:
            return score_classes(head(x, table), labels)

        def sampled(head: Self, *arguments: Any) -> tuple[Array, Array]:
            return head.sampled_loss(*arguments), jnp.zeros(())  # Training needs no accuracy.

        arrays, size = (inputs.states, inputs.embeddings), inputs.spec.candidates
        if not size or inputs.key is None or inputs.token_counts is None:
            return Scores(*unless_idle(full, self, inputs.is_active, arrays, (inputs.labels,)))
        constants = inputs.labels, draw_candidates(inputs.token_counts, size, inputs.key)
        return Scores(*unless_idle(sampled, self, inputs.is_active, arrays, constants))

    @classmethod
    def flops(
        cls, config: EncoderConfig, spec: Head, tokens: float, attended: float, targets: float
    ) -> float:
        return replace(config, vocab_size=spec.candidates or config.vocab_size).output_flops(
            targets
        )

    def sampled_loss(self, x: States, table: Array, labels: Ids, candidates: Candidates) -> Array:
        """Returns the summed cross-entropy of a softmax over the `candidates` alone.

        Each is weighted by 1 / its inclusion probability, so the softmax's denominator is unbiased.
        A narrow encoder would otherwise spend most of its time on this head.
        """
        ids, log_inclusion = candidates
        x = self.transform(x)
        negatives = self._logits(x, table, ids).astype(jnp.float32) - log_inclusion
        negatives = jnp.where(ids == labels[..., None], -1e9, negatives)
        positive = (x.astype(jnp.float32) * table[labels]).sum(-1) + self.bias[...][labels]
        losses = jax.nn.softplus(jax.nn.logsumexp(negatives, -1) - positive)
        return jnp.where(labels != UNSCORED, losses, 0).sum()

    def _logits(self, x: States, table: Array, ids: Any) -> Array:
        return x @ table[ids].astype(x.dtype).T + self._bias()[ids].astype(x.dtype)

    def _bias(self) -> Array:
        is_token = jnp.arange(self.config.padded_vocab_size) < self.config.vocab_size
        return jnp.where(is_token, self.bias[...], -1e9)
