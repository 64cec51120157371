"""The interface of an output head, and the linear head."""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from ernie_jax.data.schema import UNSCORED, Batch, Head
from ernie_jax.model.config import EncoderConfig
from ernie_jax.model.cross_entropy import cross_entropy
from ernie_jax.model.dropout import DropoutRng
from ernie_jax.model.encoder import Encoder
from ernie_jax.model.kernels.backend import Backend
from ernie_jax.model.kernels.norm import States
from ernie_jax.model.layers import Dense

Scalars = dict[str, Array]


class Scores(NamedTuple):
    """Sums over a head's targets, so that they add up over microbatches and devices."""

    loss: Array
    correct: Array
    # Set only by a head that makes its own labels, since nothing else can count them.
    class_counts: Array | None = None


class HeadInputs(NamedTuple):
    """Everything that a head's loss may read."""

    spec: Head
    batch: Batch
    states: States  # Hidden states at the head's target positions; pooled for a sentence head.
    all_states: States | None  # Present for a head that sets `reads_all_states`.
    embeddings: Array  # The encoder's token embeddings.
    is_active: Array  # Whether the global batch has any target for this head.
    key: Array | None  # None when evaluating.
    token_counts: np.ndarray | None  # Token frequencies in the corpus, for a sampled softmax.

    @property
    def labels(self) -> Array:
        labels: Array = self.batch.targets[self.spec.name].labels
        return labels


class OutputHead(nnx.Module):
    """A head must implement `create` and `score`. The other methods have defaults."""

    reads_all_states = False

    @classmethod
    def create(cls, config: EncoderConfig, spec: Head) -> Self:
        raise NotImplementedError

    def score(self, inputs: HeadInputs) -> Scores:
        """Computes the head's loss on some rows of the batch."""
        raise NotImplementedError

    @classmethod
    def count_targets(cls, spec: Head, batch: Batch) -> Scalars:
        """Returns what each of the head's losses is divided by, under that loss's name."""
        return {spec.name: (batch.targets[spec.name].labels != UNSCORED).sum()}

    def corrupt(
        self,
        spec: Head,
        encoder: Encoder,
        batch: Batch,
        is_active: Array,
        backend: Backend,
        rng: DropoutRng | None,
    ) -> tuple[Batch, dict[str, Scores]]:
        """Changes the batch before the encoder reads it, and returns any losses of doing so."""
        return batch, {}

    @classmethod
    def flops(
        cls, config: EncoderConfig, spec: Head, tokens: float, attended: float, targets: float
    ) -> float:
        """Returns the head's own training FLOPs, or 0 if they are negligible."""
        return 0


class LinearHead(Dense, OutputHead):
    """A linear classifier for each token, or for each example."""

    @classmethod
    def create(cls, config: EncoderConfig, spec: Head) -> Self:
        return cls(config.width, spec.classes)

    def score(self, inputs: HeadInputs) -> Scores:
        return Scores(*score_classes(self(inputs.states), inputs.labels))


def score_classes(
    logits: Float[Array, "... classes"], labels: Int[Array, "..."]
) -> tuple[Array, Array]:
    """Returns the summed cross-entropy, and the number of correct predictions."""
    return cross_entropy(logits, labels), (logits.argmax(-1) == labels).sum(dtype=jnp.float32)
