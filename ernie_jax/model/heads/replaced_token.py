"""ELECTRA's head: a generator fills in the masked tokens, and a detector finds the wrong ones."""

from dataclasses import replace
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from ernie_jax.data.schema import UNSCORED, Batch, Head, Targets
from ernie_jax.model.config import EncoderConfig
from ernie_jax.model.cross_entropy import cross_entropy
from ernie_jax.model.dropout import DropoutRng
from ernie_jax.model.encoder import Encoder, Stack
from ernie_jax.model.heads.base import HeadInputs, OutputHead, Scalars, Scores, score_classes
from ernie_jax.model.heads.idle import unless_idle
from ernie_jax.model.heads.vocabulary import VocabularyHead
from ernie_jax.model.kernels.activation import ACTIVATIONS
from ernie_jax.model.kernels.backend import Backend
from ernie_jax.model.kernels.norm import States
from ernie_jax.model.layers import Dense, Ids
from ernie_jax.model.sampling import draw


class Detector(nnx.Module):
    """Outputs a logit for each token, which is positive if the token seems replaced."""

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


class ReplacedTokenHead(Detector, OutputHead):
    """The batch's labels train the generator. The detector's come from the generator's samples."""

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__(config)
        self.generator = Generator(config)

    @classmethod
    def create(cls, config: EncoderConfig, spec: Head) -> Self:
        return cls(config)

    @classmethod
    def count_targets(cls, spec: Head, batch: Batch) -> Scalars:
        masked = super().count_targets(spec, batch)[spec.name]
        return {spec.name: batch.real.sum() * (masked > 0), f"{spec.name}.generator": masked}

    def corrupt(
        self,
        spec: Head,
        encoder: Encoder,
        batch: Batch,
        is_active: Array,
        backend: Backend,
        rng: DropoutRng | None,
    ) -> tuple[Batch, dict[str, Scores]]:
        positions, originals, _ = targets = batch.targets[spec.name]
        assert positions is not None
        x = encoder.embed(batch.tokens, batch.positions, batch.sentence_ids, batch.task, backend)
        loss, sampled = unless_idle(
            partial(_generate, backend),
            self.generator,
            is_active,
            (x, encoder.tokens[...]),
            (batch.positions, batch.segments, targets, rng and rng.fold_in(encoder.config.layers)),
        )
        positions = jnp.where(originals == UNSCORED, batch.tokens.shape[1], positions)
        scatter = jax.vmap(lambda row, indices, values: row.at[indices].set(values, mode="drop"))
        # A sample that happens to equal the original counts as not replaced.
        replaced = scatter(0 * batch.tokens, positions, (sampled != originals).astype(jnp.int32))
        labels = Targets(None, jnp.where(is_active & batch.real, replaced, UNSCORED))
        tokens = scatter(batch.tokens, positions, sampled)
        batch = batch._replace(tokens=tokens, targets=batch.targets | {spec.name: labels})
        return batch, {f"{spec.name}.generator": Scores(loss, jnp.zeros(()))}

    def score(self, inputs: HeadInputs) -> Scores:
        logits = self(inputs.states)
        loss, correct = score_classes(
            jnp.stack([jnp.zeros_like(logits), logits], -1), inputs.labels
        )
        return Scores(loss, correct, jax.nn.one_hot(inputs.labels, 2).sum((0, 1)))

    @classmethod
    def flops(
        cls, config: EncoderConfig, spec: Head, tokens: float, attended: float, targets: float
    ) -> float:
        generator, masked = config.generator, spec.share * tokens
        return generator.training_flops(tokens, attended, masked) + generator.output_flops(masked)


def _generate(
    backend: Backend,
    generator: Generator,
    x: States,
    embeddings: Array,
    positions: Ids,
    segments: Ids,
    targets: Any,
    rng: DropoutRng | None,
) -> tuple[Array, Array]:
    """Returns the generator's loss, and the token that it samples at each masked position."""
    attend = partial(backend.attention, segments=segments)
    # The fused kernels were chosen for the encoder's width.
    backend = replace(backend, add_norm=Backend.add_norm, activate=Backend.activate)
    states = generator.transform(x, positions, attend, backend, rng, targets.positions)
    logits = generator.pieces(states, embeddings)
    probabilities = jax.nn.softmax(jax.lax.stop_gradient(logits).astype(jnp.float32))
    return cross_entropy(logits, targets.labels), draw(probabilities, targets.draws)
