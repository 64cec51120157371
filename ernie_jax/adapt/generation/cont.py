"""CoNT: the model also learns to rank its own candidates, and re-ranks its beams by that."""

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


class Contrasted(NamedTuple):
    """A step's examples twice: packed for the likelihood, and one a row with their candidates."""

    packed: Batch
    sources: Texts
    candidates: Texts  # From the host, only the reference. It stays first.
    oracle: Any = None  # A score for each, or `ranking.ABSENT`.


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
        warm = min(int(self.warm_up * plain.steps), plain.steps - 1)
        sizes = (sum(map(len, epochs.rows(step))) for step in range(warm + 1, plain.steps + 1))
        rows, length = budget.rounded(max(sizes)), max(window.first_length for window in windows)

        def batch(step: int) -> Batch | Contrasted:
            packed: Batch = plain.batch(step)
            if step <= warm:
                return packed
            own = [windows[number] for row in epochs.rows(step) for number in row]
            references = padded(list(map(prefix.target_of, own)), rows, self.longest)
            sources = padded(list(map(prefix.source_of, own)), rows, length)
            return Contrasted(packed, sources, jax.tree.map(lambda x: x[:, None], references))

        # Until then the projection is untrained, and could not re-rank.
        return plain._replace(batch=batch, unfit_until=warm)

    def loss_fn(
        self, model_def: ModelDef[Model], heads: Sequence[Head], backend: Backend
    ) -> LossFunction:
        """Each of the two kinds of batch is compiled apart, so warming up costs no more."""
        likelihood = super().loss_fn(model_def, heads, backend)

        def prepare(weights: Parameters, batch: Batch | Contrasted) -> Batch | Contrasted:
            if isinstance(batch, Batch):
                return batch
            return self._with_candidates(model_def.bind(weights), batch, backend)

        def count(batch: Batch | Contrasted) -> Scalars:
            if isinstance(batch, Batch):
                return likelihood.count(batch) | {f"heads.{PROJECTION}": jnp.zeros((), jnp.int32)}
            examples = (batch.sources.lengths > 0).sum()
            pairs = {
                f"gap.{n}": some.sum() for n, some in enumerate(ranking.pairs(batch.oracle), 1)
            }
            return likelihood.count(batch.packed) | {f"heads.{PROJECTION}": examples, **pairs}

        def loss(
            trained: Parameters, frozen: Any, batch: Batch | Contrasted, totals: Scalars, key: Array
        ) -> tuple[Array, Scalars]:
            if isinstance(batch, Batch):
                return likelihood.loss(trained, frozen, batch, totals, key)
            nll, metrics = likelihood.loss(trained, frozen, batch.packed, totals, key)
            model = model_def.bind(trained)
            read = read_source(model, batch.sources, backend)
            cosines = self.similarities(model, read, batch.candidates, backend)
            if self.naive:
                summed = ranking.info_nce(cosines, batch.oracle, self.temperature)
                contrast = summed / totals[f"heads.{PROJECTION}"]
            else:
                counts = [totals[f"gap.{gap}"] for gap in range(1, cosines.shape[1])]
                contrast = ranking.n_pairs(cosines, batch.oracle, counts, self.margin)
            return nll + contrast, metrics | {"loss.likelihood": nll, "loss.contrast": contrast}

        return LossFunction(count, loss, prepare)

    def similarities(
        self, model: Model, read: tuple[Cache, States], targets: Texts, backend: Backend
    ) -> Float[Array, "rows count"]:
        """The cosine of each source with each of its targets. The closing [SEP]s are left out."""

        def direction(states: Array, lengths: Array) -> Array:
            real = jnp.arange(states.shape[-2]) < lengths[..., None]
            features = jax.nn.relu(model.heads[PROJECTION](states)).astype(jnp.float32)
            total = jnp.where(real[..., None], features, 0).sum(-2)
            return total * jax.lax.rsqrt((total**2).sum(-1, keepdims=True) + 1e-12)

        cache, states = read
        theirs = read_targets(model, cache, targets, self.special_ids.cls, backend)
        source = direction(states, cache.source.lengths - 1)
        return (source[:, None] * direction(theirs, targets.lengths + 1)).sum(-1)

    def rank(
        self,
        model: Model,
        read: tuple[Cache, States],
        found: Decoded,
        backend: Backend,
        how: Decoding,
    ) -> Array:
        scores, share = found.scores(how.length_penalty), how.similarity
        share = 0.5 * (not self.naive) if share is None else share
        if not share or how.width == 1:
            return scores
        total = -jnp.where(found.is_live, scores, 0).sum(1, keepdims=True) + 1e-9
        mixed = (
            share * self.similarities(model, read, found.texts, backend)
            + (1 - share) * scores / total
        )
        return jnp.where(found.is_live, mixed, -jnp.inf)

    def _with_candidates(self, model: Model, batch: Contrasted, backend: Backend) -> Contrasted:
        references, rows = batch.candidates, len(batch.sources.tokens)
        others = (np.arange(rows)[:, None] + np.arange(1, rows)) % rows
        pool = jax.tree.map(lambda x: x[others, 0], references)
        if not self.naive:
            how = Decoding(self.decoded, self.decoded, _DIVERSITY, no_repeat=_NO_REPEAT)
            cache, _ = read_source(model, batch.sources, backend)
            own = decode(
                model, cache, backend, self.special_ids, how, self.longest, np.arange(rows)
            ).texts
            pool = jax.tree.map(lambda *parts: jnp.concatenate(parts, 1), own, pool)
        candidates, oracle = ranking.best(references, pool, rows if self.naive else self.candidates)
        return batch._replace(candidates=candidates, oracle=oracle)
