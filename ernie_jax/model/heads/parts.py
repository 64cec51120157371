"""A sentence-level head that compares an example's parts.

A head on [CLS] alone needs attention to learn to bring both parts there and relate them, so in a
short run it stays at chance level. The difference between the parts' mean states shows their
similarity from the start. Their product works less well: it mostly holds what all texts share.
"""

from itertools import permutations
from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ernie_jax.data.schema import Head
from ernie_jax.model.config import EncoderConfig
from ernie_jax.model.heads.base import HeadInputs, OutputHead, Scores, score_classes
from ernie_jax.model.heads.idle import unless_idle
from ernie_jax.model.kernels.norm import States, normalize
from ernie_jax.model.layers import Dense, Ids, gather

_FEATURES = 32  # For each ordered pair of parts.


class PartsHead(OutputHead):
    """Applies the same weights to every pair of parts, so that every pair trains them."""

    reads_all_states = True

    def __init__(self, config: EncoderConfig, head: Head) -> None:
        self.parts, width = head.parts, config.width
        self.earlier, self.later = (Dense(2 * width, _FEATURES) for _ in range(2))
        self.difference = Dense(width, _FEATURES)
        pairs = head.parts * (head.parts - 1)
        self.classifier = Dense(pairs * _FEATURES + width + head.parts, head.classes)

    @classmethod
    def create(cls, config: EncoderConfig, spec: Head) -> Self:
        return cls(config, spec)

    def score(self, inputs: HeadInputs) -> Scores:
        def score(head: Self, states: States, pooled: Array, labels: Ids, *ids: Ids) -> Any:
            return score_classes(head(states, pooled, *ids), labels)

        arrays, batch = (inputs.all_states, inputs.states), inputs.batch
        constants = inputs.labels, batch.segments, batch.sentence_ids
        return Scores(*unless_idle(score, self, inputs.is_active, arrays, constants))

    def __call__(
        self, states: States, pooled: Array, segments: Ids, sentence_ids: Ids
    ) -> Float[Array, "rows slots classes"]:
        rows, slots, width = pooled.shape
        part_ids = jnp.where(segments > 0, (segments - 1) * self.parts + sentence_ids, -1)
        in_part = jax.nn.one_hot(part_ids, slots * self.parts, dtype=states.dtype, axis=1)
        # A part's first token says most about what preceded it. The first part's follows [CLS].
        first_positions = in_part.argmax(2) + (jnp.arange(slots * self.parts) % self.parts == 0)
        means, first_states = (
            normalize(x, 1.0)[0].astype(states.dtype).reshape(rows, slots, self.parts, width)
            for x in (in_part @ states, gather(states, first_positions))
        )
        present = in_part.max(2).reshape(rows, slots, self.parts, 1)
        both = jnp.concatenate([means, first_states], -1)
        earlier, later = self.earlier(both), self.later(both)
        i, j = map(list, zip(*permutations(range(self.parts), 2), strict=True))
        distance = 2 * abs(means[:, :, i] - means[:, :, j]) - 1  # Near 0 on average.
        pairs = earlier[:, :, i] + later[:, :, j] + self.difference(distance)
        pairs = jax.nn.gelu(pairs) * present[:, :, i] * present[:, :, j]
        features = pairs.reshape(rows, slots, -1), pooled, present[..., 0]
        return self.classifier(jnp.concatenate(features, -1))
