"""CoNT: the model also learns to rank its own candidates, and uses that to re-rank its beams."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ernie_jax.adapt.config import Contrast, Decoding
from ernie_jax.adapt.epochs import Budget, Epochs, Plan
from ernie_jax.adapt.generation import prefix, ranking
from ernie_jax.adapt.generation.batch_decoder import padded
from ernie_jax.adapt.generation.cache import Cache, Texts, read_source, read_targets
from ernie_jax.adapt.generation.decoding import Decoded, decode
from ernie_jax.adapt.kinds.generation import Generation
from ernie_jax.adapt.kinds.kind import MethodContext
from ernie_jax.adapt.windows import Window
from ernie_jax.data.schema import Batch, Head
from ernie_jax.model.config import EncoderConfig
from ernie_jax.model.kernels.backend import Backend
from ernie_jax.model.kernels.norm import States
from ernie_jax.model.layers import Dense
from ernie_jax.model.model import Model
from ernie_jax.model.parameters import ModelDef, Parameters
from ernie_jax.train.step import LossFunction, Scalars

PROJECTION = "projection"
_DIVERSITY, _NO_REPEAT = 2.0, 4


class ContBatch(NamedTuple):
    """A step's examples twice: packed for the likelihood, and one per row with candidates."""

    packed: Batch
    sources: Texts
    candidates: Texts  # The host supplies only the reference, which stays first.
    oracle: Any = None  # Each candidate's score, or `ranking.ABSENT`.


@dataclass(frozen=True)
class Cont(Generation, Contrast):
    method = "cont"

    @classmethod
    def from_context(cls, context: MethodContext) -> Self:
        return replace(super().from_context(context), **asdict(context.methods.contrast))

    def model(self, config: EncoderConfig, heads: Sequence[Head]) -> Model:
        model = Model(config, heads, rngs=None)
        model.heads[PROJECTION] = Dense(config.width, config.width)
        return model

    def plan(self, windows: Sequence[Window], budget: Budget) -> Plan:
        epochs = Epochs.of(windows, budget)
        plain = epochs.plan(windows, budget, by_token=True)
        warmup = min(int(self.warm_up * plain.steps), plain.steps - 1)
        sizes = (sum(map(len, epochs.rows(step))) for step in range(warmup + 1, plain.steps + 1))
        rows, length = budget.rounded(max(sizes)), max(window.first_length for window in windows)

        def batch(step: int) -> Batch | ContBatch:
            packed: Batch = plain.batch(step)
            if step <= warmup:
                return packed
            examples = [windows[number] for row in epochs.rows(step) for number in row]
            references = padded(list(map(prefix.target_of, examples)), rows, self.longest)
            sources = padded(list(map(prefix.source_of, examples)), rows, length)
            return ContBatch(packed, sources, jax.tree.map(lambda x: x[:, None], references))

        # During the warm-up the projection is untrained, so it could not re-rank.
        return plain._replace(batch=batch, unscored_until=warmup)

    def loss_fn(
        self, model_def: ModelDef[Model], heads: Sequence[Head], backend: Backend
    ) -> LossFunction:
        """Returns the loss. The two kinds of batch compile separately, so warm-up is cheap."""
        likelihood = super().loss_fn(model_def, heads, backend)

        def prepare(weights: Parameters, batch: Batch | ContBatch) -> Batch | ContBatch:
            if isinstance(batch, Batch):
                return batch
            return self._with_candidates(model_def.bind(weights), batch, backend)

        def count(batch: Batch | ContBatch) -> Scalars:
            if isinstance(batch, Batch):
                return likelihood.count(batch) | {f"heads.{PROJECTION}": jnp.zeros((), jnp.int32)}
            examples = (batch.sources.lengths > 0).sum()
            pairs = {
                f"gap.{n}": mask.sum() for n, mask in enumerate(ranking.pairs(batch.oracle), 1)
            }
            return likelihood.count(batch.packed) | {f"heads.{PROJECTION}": examples, **pairs}

        def loss(
            trained: Parameters, frozen: Any, batch: Batch | ContBatch, totals: Scalars, key: Array
        ) -> tuple[Array, Scalars]:
            if isinstance(batch, Batch):
                return likelihood.loss(trained, frozen, batch, totals, key)
            nll, metrics = likelihood.loss(trained, frozen, batch.packed, totals, key)
            model = model_def.bind(trained)
            encoded = read_source(model, batch.sources, backend)
            cosines = self.similarities(model, encoded, batch.candidates, backend)
            if self.naive:
                summed = ranking.info_nce(cosines, batch.oracle, self.temperature)
                contrast = summed / totals[f"heads.{PROJECTION}"]
            else:
                counts = [totals[f"gap.{gap}"] for gap in range(1, cosines.shape[1])]
                contrast = ranking.n_pairs(cosines, batch.oracle, counts, self.margin)
            return nll + contrast, metrics | {"loss.likelihood": nll, "loss.contrast": contrast}

        return LossFunction(count, loss, prepare)

    def similarities(
        self, model: Model, encoded: tuple[Cache, States], targets: Texts, backend: Backend
    ) -> Float[Array, "rows count"]:
        """Returns each source's cosine similarity to its targets, without the closing [SEP]s."""

        def unit_vector(states: Array, lengths: Array) -> Array:
            real = jnp.arange(states.shape[-2]) < lengths[..., None]
            features = jax.nn.relu(model.heads[PROJECTION](states)).astype(jnp.float32)
            total = jnp.where(real[..., None], features, 0).sum(-2)
            return total * jax.lax.rsqrt((total**2).sum(-1, keepdims=True) + 1e-12)

        cache, states = encoded
        target_states = read_targets(model, cache, targets, self.special_ids.cls, backend)
        source = unit_vector(states, cache.source.lengths - 1)
        return (source[:, None] * unit_vector(target_states, targets.lengths + 1)).sum(-1)

    def rank(
        self,
        model: Model,
        encoded: tuple[Cache, States],
        decoded: Decoded,
        backend: Backend,
        decoding: Decoding,
    ) -> Array:
        scores, weight = decoded.scores(decoding.length_penalty), decoding.similarity
        weight = 0.5 * (not self.naive) if weight is None else weight
        if not weight or decoding.width == 1:
            return scores
        total = -jnp.where(decoded.is_live, scores, 0).sum(1, keepdims=True) + 1e-9
        mixed = (
            weight * self.similarities(model, encoded, decoded.texts, backend)
            + (1 - weight) * scores / total
        )
        return jnp.where(decoded.is_live, mixed, -jnp.inf)

    def _with_candidates(self, model: Model, batch: ContBatch, backend: Backend) -> ContBatch:
        references, rows = batch.candidates, len(batch.sources.tokens)
        others = (np.arange(rows)[:, None] + np.arange(1, rows)) % rows
        pool = jax.tree.map(lambda x: x[others, 0], references)
        if not self.naive:
            decoding = Decoding(self.decoded, self.decoded, _DIVERSITY, no_repeat=_NO_REPEAT)
            cache, _ = read_source(model, batch.sources, backend)
            decoded = decode(
                model, cache, backend, self.special_ids, decoding, self.longest, np.arange(rows)
            ).texts
            pool = jax.tree.map(lambda *parts: jnp.concatenate(parts, 1), decoded, pool)
        candidates, oracle = ranking.best(references, pool, rows if self.naive else self.candidates)
        return batch._replace(candidates=candidates, oracle=oracle)
