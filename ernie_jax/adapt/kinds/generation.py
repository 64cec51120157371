"""Generation: a target text for each source, trained by maximum likelihood."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ernie_jax.adapt.config import Decoding, Methods
from ernie_jax.adapt.generation import prefix, spacing
from ernie_jax.adapt.generation.batch_decoder import BatchDecoder
from ernie_jax.adapt.generation.cache import Cache, Texts, read_source
from ernie_jax.adapt.generation.decoding import Decoded, SpecialIds, decode
from ernie_jax.adapt.generation.scoring import overlap
from ernie_jax.adapt.inference import Engine
from ernie_jax.adapt.kinds import cells
from ernie_jax.adapt.kinds.kind import Example, Kind, MethodContext, Prediction, Predictor
from ernie_jax.adapt.metrics import Scores
from ernie_jax.adapt.table import Row
from ernie_jax.adapt.windows import Window, WindowTokenizer
from ernie_jax.corpus.hashing import key_of
from ernie_jax.data.schema import Batch
from ernie_jax.errors import require
from ernie_jax.model.cross_entropy import cross_entropy
from ernie_jax.model.kernels.backend import Backend
from ernie_jax.model.kernels.norm import States
from ernie_jax.model.model import Model
from ernie_jax.model.parameters import Parameters


@dataclass(frozen=True)
class Generation(Kind):
    name = "generation"
    prediction_keys = "text", "score"
    layout = "sequences"
    level = "token"
    labels_by_token = True
    method = "mle"
    builds_on = "vocabulary"
    longest: int = 0  # The most tokens in a target. The source may have the rest of SEQ_LEN.
    special: Sequence[int] = ()  # In the order of `SpecialIds`.
    cased: bool = True
    accented: bool = True
    closed: Sequence[str] = ()  # The contexts without a space, from `spacing.learn`.
    decoding: Mapping[str, Any] | None = None  # The `Decoding` settings used in tuning.

    @classmethod
    def read(cls, row: Row, labelled: bool) -> Example:
        target = cells.text(row.label, row.where) if labelled else None
        require(target != "", f"{row.where}: the target is missing.")
        return Example(row.where, (cells.text(row.texts[0], row.where),), target)

    @classmethod
    def fit(cls, examples: Sequence[Example]) -> Self:
        return cls()

    @classmethod
    def from_context(cls, context: MethodContext) -> Self:
        targets, tokenizer = [example.label for example in context.examples], context.tokenizer
        longest = min(tokenizer.length // 2, max(map(len, tokenizer.ids(targets))))
        vocabulary = tokenizer.vocabulary
        return cls(
            longest,
            SpecialIds(**vocabulary.special),
            vocabulary.cased,
            accented=vocabulary.encode("é") != vocabulary.encode("e"),
            closed=spacing.learn(targets, vocabulary),
            decoding=asdict(context.methods.decoding),
        )

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        # The fused kernels do not support a prefix mask.
        return {"Layout.attention": "xla"}

    def bindings(self) -> dict[str, Any]:
        return self.defaults() | {f"Decoding.{k}": v for k, v in (self.decoding or {}).items()}

    @property
    def special_ids(self) -> SpecialIds:
        return SpecialIds(*self.special)

    @property
    def outputs(self) -> Sequence[str]:
        return ["text"]

    @property
    def metric(self) -> str:
        return "bleu"

    def windows(self, examples: Sequence[Example], tokenizer: WindowTokenizer) -> list[Window]:
        sources = tokenizer.reserve(self.longest + 2, "the target").truncate(
            [e.texts for e in examples]
        )
        targets = tokenizer.ids([example.label or "" for example in examples])
        return [
            prefix.with_target(
                source._replace(truncated=source.truncated or len(target) > self.longest),
                target[: self.longest],
                tokenizer.vocabulary,
            )
            for source, target in zip(sources, targets, strict=True)
        ]

    def summed_loss(self, model: Model, batch: Batch, backend: Backend, key: Array | None) -> Array:
        return cross_entropy(*prefix.logits_and_labels(model, batch, backend, key))

    def rank(
        self,
        model: Model,
        encoded: tuple[Cache, States],
        decoded: Decoded,
        backend: Backend,
        decoding: Decoding,
    ) -> Array:
        """Returns a score for each hypothesis. The highest one becomes the prediction."""
        return decoded.scores(decoding.length_penalty)

    def predictor(self, engine: Engine, tokenizer: WindowTokenizer, methods: Methods) -> Predictor:
        decoding, row_numbers = methods.decoding, itertools.count(1)
        longest = min(self.longest, decoding.longest or self.longest)

        def generate(model: Model, batch: tuple[Texts, Array], backend: Backend) -> Decoded:
            encoded = read_source(model, batch[0], backend)
            hyps = decode(model, encoded[0], backend, self.special_ids, decoding, longest, batch[1])
            best = self.rank(model, encoded, hyps, backend, decoding).argmax(1)
            kept: Decoded = jax.tree.map(lambda x: x[jnp.arange(len(best)), best], hyps)
            return kept

        decoder = BatchDecoder(generate, decoding.width, engine)

        def predict(
            weights: Parameters, examples: Sequence[Example], windows: Sequence[Window]
        ) -> list[Prediction]:
            # Identical sources are decoded once, unless each row needs its own sample.
            jobs = [
                (
                    tuple(prefix.source_of(window)),
                    next(row_numbers) if decoding.top_p and e.label is None else 0,
                )
                for window, e in zip(windows, examples, strict=True)
            ]
            distinct = list(dict.fromkeys(jobs))
            keys = np.array([key_of(engine.run.seed, *job) % 2**32 for job in distinct], np.uint32)
            decoded = decoder(weights, [source for source, _ in distinct], keys)
            by_job = {
                job: {"text": self.text_of(output.texts, tokenizer), "score": float(output.totals)}
                for job, output in zip(distinct, decoded, strict=True)
            }
            return [dict(by_job[job]) for job in jobs]

        return predict

    def text_of(self, text: Texts, tokenizer: WindowTokenizer) -> str:
        return spacing.readable(
            text.tokens[: text.lengths].tolist(), tokenizer.vocabulary, self.closed
        )

    def score(self, examples: Sequence[Example], predictions: Sequence[Prediction]) -> Scores:
        """Returns BLEU and ROUGE. Rows with the same source count as several references."""
        references: dict[tuple[str, ...], list[str]] = {}
        for example in examples:
            references.setdefault(example.texts, []).append(example.label)
        outputs = {e.texts: p["text"] for e, p in zip(examples, predictions, strict=True)}
        return overlap(list(references.values()), list(outputs.values()), self.cased, self.accented)
