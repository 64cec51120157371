"""Classification: one label for a text or a pair of texts."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Array
from scipy.special import softmax

from ernie_jax.adapt import metrics
from ernie_jax.adapt.batching import HEAD
from ernie_jax.adapt.kinds import cells
from ernie_jax.adapt.kinds.kind import Example, OnePass, Prediction, class_of
from ernie_jax.adapt.table import Row
from ernie_jax.adapt.windows import Window, WindowTokenizer
from ernie_jax.data.schema import Batch
from ernie_jax.errors import UserError
from ernie_jax.model.cross_entropy import cross_entropy

MAX_LABELS = 10_000
# Not "NA" or "none", which data sets use as classes.
_MISSING = {"nan", "null", "n/a", "#n/a", "-"}


@dataclass(frozen=True)
class Classification(OnePass):
    name = "classification"
    prediction_keys = "label", "score", "scores"
    labels: Sequence[str]

    @classmethod
    def read(cls, row: Row, labelled: bool) -> Example:
        texts = tuple(cells.text(text, row.where) for text in row.texts)
        label = cells.name(cells.structure(row.label), row.where) if labelled else None
        if label and label.lower() in _MISSING:
            raise UserError(f"{row.where}: the label is missing ({label!r}).")
        return Example(row.where, texts, label)

    @classmethod
    def fit(cls, examples: Sequence[Example]) -> Self:
        counts = Counter(example.label for example in examples)
        spellings: dict[str, str] = {}
        for label, _ in counts.most_common():
            # Single letters, as in handwriting data, may be classes that differ only by case.
            if (canonical := spellings.setdefault(label.casefold(), label)) != label and label[1:]:
                where = next(example.where for example in examples if example.label == label)
                raise UserError(
                    f"{where}: the label {label!r} is spelt {canonical!r} elsewhere. "
                    "Spell them alike, or rename one if it is another class."
                )
        return cls(in_order(set(counts)))

    @property
    def outputs(self) -> Sequence[str]:
        return self.labels

    @property
    def metric(self) -> str:
        return "accuracy"

    def windows(self, examples: Sequence[Example], tokenizer: WindowTokenizer) -> list[Window]:
        classes = {label: number for number, label in enumerate(self.labels)}
        return [
            window
            if e.label is None
            else window._replace(label=class_of(e.label, classes, e.where), task=e.task)
            for window, e in zip(self.tokenize(examples, tokenizer), examples, strict=True)
        ]

    def tokenize(self, examples: Sequence[Example], tokenizer: WindowTokenizer) -> list[Window]:
        return tokenizer.truncate([example.texts for example in examples])

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return np.asarray(softmax(logits, -1))

    def loss(self, logits: Array, batch: Batch) -> Array:
        return cross_entropy(logits, batch.targets[HEAD].labels)

    def decode(
        self, examples: Sequence[Example], windows: Sequence[Window], logits: Sequence[np.ndarray]
    ) -> list[Prediction]:
        probabilities = self.probabilities(np.asarray(logits))
        return [
            {
                "label": self.labels[best],
                "score": row[best],
                "scores": dict(zip(self.labels, row, strict=True)),
            }
            for best, row in zip(
                probabilities.argmax(1).tolist(), probabilities.tolist(), strict=True
            )
        ]

    def score(
        self, examples: Sequence[Example], predictions: Sequence[Prediction]
    ) -> metrics.Scores:
        predicted = [prediction["label"] for prediction in predictions]
        return metrics.classes([example.label for example in examples], predicted, self.labels)


def in_order(labels: set[str]) -> list[str]:
    """Sorts the labels, numbers by value, so that the label 10 is also class 10."""
    if len(labels) == 1:
        raise UserError(f"The training file has only the label {min(labels)!r}; it needs two.")
    if len(labels) > MAX_LABELS:
        raise UserError(
            f"The training file has {len(labels):,} labels, and the limit is {MAX_LABELS:,}. "
            "Check --label-field, or give --kind regression."
        )
    return sorted(labels, key=lambda label: (cells.number(label) or 0, label))
