"""DPT for questions with several answers: the replaced-token head marks every answer token."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from optax.losses import sigmoid_binary_cross_entropy
from scipy.special import expit

from ernie_jax.adapt import metrics
from ernie_jax.adapt.batching import HEAD
from ernie_jax.adapt.kinds.answering import Answer, Answering, span_prediction
from ernie_jax.adapt.kinds.kind import Example, MethodContext, Prediction, by_example
from ernie_jax.adapt.windows import WORD, Window, WindowTokenizer
from ernie_jax.data.schema import DETECTOR, UNSCORED, Batch, Head
from ernie_jax.io.text import clean
from ernie_jax.model.config import EncoderConfig
from ernie_jax.model.dropout import dropout_rng
from ernie_jax.model.heads.replaced_token import Detector
from ernie_jax.model.kernels.backend import Backend
from ernie_jax.model.model import Model


@dataclass(frozen=True)
class DptAnswering(Answering):
    method = "dpt"
    prediction_keys = ("answers",)
    builds_on = DETECTOR
    labels_by_token = True
    threshold: float
    answer_is_replaced: bool

    @classmethod
    def from_context(cls, context: MethodContext) -> Self:
        plain, settings = context.plain, context.methods.dpt
        assert isinstance(plain, Answering)
        return cls(plain.may_abstain, settings.threshold, settings.answer_is_replaced)

    def model(self, config: EncoderConfig, heads: Sequence[Head]) -> Model:
        model = Model(config, [], rngs=None)
        model.heads[HEAD] = Detector(config)
        return model

    def windows(self, examples: Sequence[Example], tokenizer: WindowTokenizer) -> list[Window]:
        windows = []
        for window in super().windows(examples, tokenizer):
            (starts, ends), labels = window.offsets.T, np.full(len(window.tokens), UNSCORED)
            labels[window.first_length : -1] = 0
            for (text, start), *_ in _distinct(examples[window.example].label or ()):
                inside = (ends > start) & (starts < start + len(text)) & (start >= 0)
                labels[window.first_length : -1] |= inside
            windows.append(window._replace(label=labels))
        return windows

    def logits(
        self, model: Model, batch: Batch, backend: Backend, key: Array | None = None
    ) -> Array:
        states = model.encode(batch, backend, dropout_rng(batch, key)).astype(jnp.float32)
        replaced: Array = model.heads[HEAD](states)[..., None]
        return replaced if self.answer_is_replaced else -replaced

    def loss(self, logits: Array, batch: Batch) -> Array:
        labels = batch.targets[HEAD].labels
        losses = sigmoid_binary_cross_entropy(logits[..., 0], labels == 1)
        return jnp.where(labels != UNSCORED, losses, 0).sum()

    def decode(
        self, examples: Sequence[Example], windows: Sequence[Window], logits: Sequence[np.ndarray]
    ) -> list[Prediction]:
        predictions = []
        for example, group in by_example(examples, windows, logits):
            by_character = np.zeros(len(example.texts[1]))
            for window, outputs in group:
                probabilities = expit(outputs[window.first_length : -1, 0].astype(float))
                for (start, end), probability in zip(
                    window.offsets.tolist(), probabilities, strict=True
                ):
                    by_character[start:end] = np.maximum(by_character[start:end], probability)
            predictions.append({"answers": self._answers(example, by_character)})
        return predictions

    def _answers(self, example: Example, by_character: np.ndarray) -> list[Prediction]:
        """Merges adjacent words into answers. A word counts if any token passes the threshold."""
        words = [
            (by_character[w.start() : w.end()].max(), w) for w in WORD.finditer(example.texts[1])
        ]
        runs = [
            list(run)
            for chosen, run in itertools.groupby(words, lambda word: word[0] > self.threshold)
            if chosen
        ]
        if words and not runs and not self.may_abstain:
            runs = [[max(words, key=lambda word: word[0])]]
        answers: list[Prediction] = []
        for run in sorted(runs, key=lambda run: run[0][1].start() - run[-1][1].end()):
            probability = float(np.mean([probability for probability, _ in run]))
            answer = span_prediction(example, run[0][1].start(), run[-1][1].end(), probability)
            if not any(answer["answer"] in longer["answer"] for longer in answers):
                answers.append(answer)
        return sorted(answers, key=lambda answer: answer["start"])

    def score(
        self, examples: Sequence[Example], predictions: Sequence[Prediction]
    ) -> metrics.Scores:
        truth = [[[a.text for a in forms] for forms in _distinct(e.label)] for e in examples]
        predicted = [[clean(answer["answer"]) for answer in p["answers"]] for p in predictions]
        return metrics.answer_sets(truth, predicted)


def _distinct(answers: Sequence[Answer]) -> list[list[Answer]]:
    """Groups answers that overlap or have the same text, as forms of a single answer."""

    def is_form(a: Answer, b: Answer) -> bool:
        overlap = max(a.start, b.start) < min(a.start + len(a.text), b.start + len(b.text))
        return a.text == b.text or (overlap and min(a.start, b.start) >= 0)

    groups: list[list[Answer]] = []
    for answer in answers:
        if group := next((g for g in groups if any(is_form(answer, other) for other in g)), None):
            group.append(answer)
        else:
            groups.append([answer])
    return groups
