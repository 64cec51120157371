"""Regression and ranking: one number for a text or a pair of texts."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from scipy.special import expit

from ernie_jax.adapt import metrics
from ernie_jax.adapt.batching import HEAD
from ernie_jax.adapt.kinds import cells
from ernie_jax.adapt.kinds.kind import Example, OnePass, Prediction
from ernie_jax.adapt.table import Row
from ernie_jax.adapt.windows import Window, WindowTokenizer
from ernie_jax.data.schema import Batch
from ernie_jax.errors import UserError
from ernie_jax.model.parameters import Parameters


@dataclass(frozen=True)
class _Scoring(OnePass):
    """The head learns `(label - offset) / scale`."""

    prediction_keys = ("score",)
    offset: float
    scale: float

    def __post_init__(self) -> None:
        if not self.scale:
            raise UserError(f"Every label in the training file is {self.offset:g}.")

    @classmethod
    def read(cls, row: Row, labelled: bool) -> Example:
        quantity = cells.quantity(row.label) if labelled else None
        if labelled and quantity is None:
            shown = cells.name(row.label, row.where)
            raise UserError(
                f"{row.where}: {cls.name} needs a number, not {shown!r}. "
                "Write it as 1234.5, or remove the row."
            )
        label = quantity and quantity.value
        return Example(row.where, tuple(cells.text(text, row.where) for text in row.texts), label)

    @property
    def outputs(self) -> Sequence[str]:
        return ["score"]

    def windows(self, examples: Sequence[Example], tokenizer: WindowTokenizer) -> list[Window]:
        windows = tokenizer.truncate([example.texts for example in examples])
        return [
            w if e.label is None else w._replace(label=(e.label - self.offset) / self.scale)
            for w, e in zip(windows, examples, strict=True)
        ]

    def loss(self, logits: Array, batch: Batch) -> Array:
        is_filled = jnp.arange(logits.shape[1]) < batch.segments.max(1, keepdims=True)
        return jnp.where(
            is_filled, self._losses(logits[..., 0], batch.targets[HEAD].labels), 0
        ).sum()

    @abstractmethod
    def _losses(self, outputs: Array, labels: Array) -> Array: ...


class Regression(_Scoring):
    """Labels are standardized, so that one learning rate suits any unit."""

    name = "regression"

    @classmethod
    def fit(cls, examples: Sequence[Example]) -> Self:
        labels = np.array([example.label for example in examples])
        return cls(float(labels.mean()), float(np.ptp(labels) and labels.std()))

    @property
    def metric(self) -> str:
        return "pearson"

    def _losses(self, outputs: Array, labels: Array) -> Array:
        return (outputs - labels) ** 2

    def finish(self, parameters: Parameters) -> Parameters:
        kernel, bias = (f"heads.{HEAD}.{name}" for name in ("kernel", "bias"))
        return parameters | {
            kernel: parameters[kernel] * self.scale,
            bias: parameters[bias] * self.scale + self.offset,
        }

    def decode(
        self, examples: Sequence[Example], windows: Sequence[Window], logits: Sequence[np.ndarray]
    ) -> list[Prediction]:
        return [{"score": score} for score in np.asarray(logits)[:, 0].tolist()]

    def score(
        self, examples: Sequence[Example], predictions: Sequence[Prediction]
    ) -> metrics.Scores:
        return metrics.correlations([e.label for e in examples], [p["score"] for p in predictions])


class Ranking(_Scoring):
    """Relevance grades are scaled to probabilities. Any grade above the lowest is relevant."""

    name = "ranking"

    @classmethod
    def fit(cls, examples: Sequence[Example]) -> Self:
        if len(examples[0].texts) != 2:
            raise UserError("Ranking needs a query and a candidate: give --text-field twice.")
        labels = [example.label for example in examples]
        return cls(min(labels), max(labels) - min(labels))

    @property
    def metric(self) -> str:
        return "mrr"

    def _losses(self, outputs: Array, labels: Array) -> Array:
        return jnp.logaddexp(0, outputs) - labels * outputs

    def decode(
        self, examples: Sequence[Example], windows: Sequence[Window], logits: Sequence[np.ndarray]
    ) -> list[Prediction]:
        probabilities = expit(np.asarray(logits, float)[:, 0])
        return [{"score": score} for score in probabilities.tolist()]

    def score(
        self, examples: Sequence[Example], predictions: Sequence[Prediction]
    ) -> metrics.Scores:
        return metrics.reciprocal_rank(
            [example.texts[0] for example in examples],
            [example.label > self.offset for example in examples],
            [prediction["score"] for prediction in predictions],
        )
