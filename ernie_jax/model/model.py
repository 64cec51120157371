"""The encoder with a head for each objective, and the pre-training loss."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from ernie_jax.data.schema import DETECTOR, Batch, Head
from ernie_jax.model.config import EncoderConfig
from ernie_jax.model.dropout import DropoutRng, dropout_rng
from ernie_jax.model.encoder import Encoder
from ernie_jax.model.heads.base import (
    HeadInputs,
    LinearHead,
    OutputHead,
    Scalars,
    Scores,
)
from ernie_jax.model.heads.parts import PartsHead
from ernie_jax.model.heads.replaced_token import ReplacedTokenHead
from ernie_jax.model.heads.vocabulary import Transform, VocabularyHead
from ernie_jax.model.kernels.activation import ACTIVATIONS
from ernie_jax.model.kernels.backend import Backend
from ernie_jax.model.kernels.norm import States
from ernie_jax.model.layers import Dense, Ids, gather
from ernie_jax.model.parameters import randomize

_HEADS: dict[str, type[OutputHead]] = {
    "token": LinearHead,
    "sentence": LinearHead,
    "vocabulary": VocabularyHead,
    DETECTOR: ReplacedTokenHead,
}


def head_class(spec: Head) -> type[OutputHead]:
    return PartsHead if spec.parts else _HEADS[spec.level]


class Model(nnx.Module):
    """An encoder, its pooler and its heads.

    Args:
        config: The encoder's shape.
        heads: The specification of each head, such as the `heads` of `ernie_jax.batches`.
        rngs: Initializes the weights. With None they stay zero, for a caller that loads its own.
    """

    def __init__(
        self, config: EncoderConfig, heads: Sequence[Head], *, rngs: nnx.Rngs | None
    ) -> None:
        self.specs, width = tuple(heads), config.width
        self.encoder = Encoder(config, rngs=None)
        self.pooler = Transform(config, width) if config.is_modern else Dense(width, width)
        self.heads: nnx.Dict[Any] = nnx.Dict(
            {spec.name: head_class(spec).create(config, spec) for spec in heads}
        )
        randomize(self, config.init_scale, rngs)

    def encode(
        self, batch: Batch, backend: Backend, rng: DropoutRng | None = None, only: Ids | None = None
    ) -> States:
        """Returns the last hidden states of packed rows: all, or those at the positions `only`."""
        attend = partial(backend.attention, segments=batch.segments)
        ids = batch.tokens, batch.positions, batch.sentence_ids, batch.task
        return self.encoder.encode(*ids, attend, backend, rng, only)

    def pool(self, summaries: States) -> States:
        """Applies the pooler to [CLS] states or, in the modern block, to mean states."""
        if isinstance(self.pooler, Transform):
            return self.pooler.transform(summaries)
        activate = jnp.tanh if self.encoder.config.pooler == "tanh" else ACTIVATIONS["gelu"]
        return activate(self.pooler(summaries))

    def loss(
        self,
        batch: Batch,
        key: Array | None = None,
        *,
        backend: Backend = Backend(),  # noqa: B008
        counts: Scalars | None = None,
        token_counts: np.ndarray | None = None,
    ) -> tuple[Array, Scalars]:
        """Returns the weighted sum of the heads' mean losses, and metrics that include each.

        Args:
            batch: Packed rows, with targets for every head.
            key: A uint32 that seeds dropout and differs at each step. None turns dropout off.
            backend: The precision and the kernels.
            counts: `count_targets` of the global batch, if `batch` is only a part of that. The
                parts' losses then add up to the whole batch's.
            token_counts: How often each token occurs. Without them the softmax is never sampled.
        """
        counts = counts or count_targets(self.specs, batch)
        scores = self.scores(batch, counts, backend, key, token_counts)
        losses = {n: s.loss / jnp.maximum(1, counts[f"heads.{n}"]) for n, s in scores.items()}
        weights = {spec.name: spec.weight for spec in self.specs}
        total = sum((weights.get(name, 1) * loss for name, loss in losses.items()), jnp.zeros(()))
        metrics = {f"loss.{name}": loss for name, loss in losses.items()}
        return total, metrics | {"tokens": batch.real.sum(), "attended": batch.attended}

    def scores(
        self,
        batch: Batch,
        counts: Scalars,
        backend: Backend,
        key: Array | None = None,
        token_counts: np.ndarray | None = None,
    ) -> dict[str, Scores]:
        """Runs the encoder once, and has every head score its targets."""
        scores: dict[str, Scores] = {}
        rng = dropout_rng(batch, key)
        active = {spec.name: counts[f"heads.{spec.name}"] > 0 for spec in self.specs}
        for spec in self.specs:
            head = self.heads[spec.name]
            batch, extra = head.corrupt(spec, self.encoder, batch, active[spec.name], backend, rng)
            scores |= extra
        states, all_states = self._states_by_head(batch, backend, rng)
        for spec in self.specs:
            arrays = states[spec.name], all_states, self.encoder.tokens[...]
            inputs = HeadInputs(spec, batch, *arrays, active[spec.name], key, token_counts)
            scores[spec.name] = self.heads[spec.name].score(inputs)
        return scores

    def _states_by_head(
        self, batch: Batch, backend: Backend, rng: DropoutRng | None
    ) -> tuple[dict[str, States], States | None]:
        """Returns the states that each head reads, and those of all positions if any needs them."""
        # Every sentence-level head reads the same pooled states.
        readers = {h.name: "pooler" if h.level == "sentence" else h.name for h in self.specs}
        wanted = {reader: batch.targets[name].positions for name, reader in readers.items()}
        slots = {reader: at for reader, at in wanted.items() if at is not None}
        pools_means = "pooler" in slots and self.encoder.config.is_modern
        reads_all = any(head_class(spec).reads_all_states for spec in self.specs)
        if reads_all or pools_means or len(slots) < len(wanted):
            states = self.encode(batch, backend, rng)
            read = dict.fromkeys(wanted, states) | {r: gather(states, p) for r, p in slots.items()}
        else:
            # The last layer then runs only at the positions that are read.
            states = self.encode(batch, backend, rng, jnp.concatenate(list(slots.values()), 1))
            ends = np.cumsum([at.shape[1] for at in slots.values()])
            read = dict(zip(slots, jnp.split(states, ends[:-1], 1), strict=True))
        if pools_means:
            count = slots["pooler"].shape[1]
            read["pooler"] = example_means(states, batch.segments, count).astype(states.dtype)
        if "pooler" in read:
            read["pooler"] = self.pool(read["pooler"])
        by_head = {name: read[reader] for name, reader in readers.items()}
        return by_head, states if reads_all else None


def count_targets(heads: Sequence[Head], batch: Batch) -> Scalars:
    """Counts the targets that train each head, and the pooler. A part with none is idle."""
    counts = {
        f"heads.{name}": count
        for spec in heads
        for name, count in head_class(spec).count_targets(spec, batch).items()
    }
    pooled = (counts[f"heads.{spec.name}"] for spec in heads if spec.level == "sentence")
    return counts | {"pooler": sum(pooled, jnp.zeros((), jnp.int32))}


def training_flops(
    config: EncoderConfig, tokens: float, attended: float, targets: Mapping[Head, float]
) -> float:
    """Returns a step's necessary FLOPs, given its real tokens, attended pairs and targets."""
    heads = (head_class(h).flops(config, h, tokens, attended, n) for h, n in targets.items() if n)
    return config.training_flops(tokens, attended, min(tokens, sum(targets.values()))) + sum(heads)


def example_means(states: States, segments: Ids, slots: int) -> Float[Array, "rows slots width"]:
    """Averages each example's states, including [CLS] and [SEP], as transformers does."""
    in_example = jax.nn.one_hot(segments - 1, slots, axis=1)
    sums = jnp.matmul(in_example, states.astype(jnp.float32), precision="highest")
    return sums / jnp.maximum(1, in_example.sum(2, keepdims=True))
