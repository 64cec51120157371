"""Extractive question answering: the answer is a span of a context, read in sliding windows."""

import bisect
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import softmax

from ernie_jax.adapt import metrics
from ernie_jax.adapt.batching import HEAD
from ernie_jax.adapt.kinds import cells
from ernie_jax.adapt.kinds.kind import Example, OnePass, Prediction, by_example
from ernie_jax.adapt.table import Row
from ernie_jax.adapt.windows import Window, WindowTokenizer
from ernie_jax.data.schema import UNSCORED, Batch
from ernie_jax.errors import UserError
from ernie_jax.io.text import clean
from ernie_jax.model.cross_entropy import cross_entropy

# In tokens. The first two shrink for short windows.
_MAX_QUESTION, _OVERLAP, _MAX_ANSWER = 64, 128, 50


class Answer(NamedTuple):
    text: str
    start: int  # -1 if the context does not contain this exact text.


class _Span(NamedTuple):
    total: float  # The sum of the start and end logits.
    probability: float
    start: int
    end: int


@dataclass(frozen=True)
class Answering(OnePass):
    """Extractive question answering. A window without the answer is labelled with its [CLS]."""

    name = "answering"
    prediction_keys: ClassVar[tuple[str, ...]] = "answer", "score", "start", "end"
    layout = "questions"
    level = "token"
    may_abstain: bool  # Whether some training questions have no answer, as in SQuAD 2.

    @classmethod
    def read(cls, row: Row, labelled: bool) -> Example:
        question, context = (cells.text(text, row.where) for text in row.texts)
        answers = _answers(row, context) if labelled else None
        return Example(row.where, (question, context), answers, str(row.texts[1] or ""))

    @classmethod
    def fit(cls, examples: Sequence[Example]) -> Self:
        for example in examples:
            if example.label and all(answer.start < 0 for answer in example.label):
                answer = example.label[0].text
                raise UserError(f"{example.where}: the answer {answer!r} is not in the context.")
        if not any(example.label for example in examples):
            raise UserError("No question in the training file has an answer.")
        return cls(not all(example.label for example in examples))

    @property
    def outputs(self) -> Sequence[str]:
        return ["start", "end"]

    @property
    def metric(self) -> str:
        return "f1"

    def windows(self, examples: Sequence[Example], tokenizer: WindowTokenizer) -> list[Window]:
        windows, limit = [], min(_MAX_QUESTION, tokenizer.length // 2)
        questions = tokenizer.ids([example.texts[0] for example in examples])
        contexts = tokenizer.encode([example.texts[1] for example in examples])
        for number, (uncut, (ids, offsets)) in enumerate(zip(questions, contexts, strict=True)):
            question, (first, last) = uncut[:limit], _token_span(examples[number].label, offsets)
            room = tokenizer.length - 3 - len(question)
            overlap = min(_OVERLAP, room // 2)
            for at in range(0, max(1, len(ids) - overlap), room - overlap):
                part, shift = slice(at, at + room), len(question) + 2 - at
                label = (first + shift, last + shift) if at <= first <= last < at + room else (0, 0)
                fields = {"truncated": question != uncut, "label": label, "offsets": offsets[part]}
                windows.append(tokenizer.window(number, [question, ids[part]], **fields))
        return windows

    def loss(self, logits: Array, batch: Batch) -> Array:
        """Returns the start and end losses, with a separate softmax over each window."""
        starts, labels, _ = batch.targets[HEAD]
        assert starts is not None
        in_window = batch.segments[:, None] == jnp.arange(1, starts.shape[1] + 1)[:, None]
        masked = jnp.where(in_window[:, :, None], logits.swapaxes(1, 2)[:, None], -1e9)
        in_row = jnp.where(labels == UNSCORED, UNSCORED, labels + starts[..., None])
        return cross_entropy(masked, in_row) / 2

    def decode(
        self, examples: Sequence[Example], windows: Sequence[Window], logits: Sequence[np.ndarray]
    ) -> list[Prediction]:
        predictions = []
        for example, group in by_example(examples, windows, logits):
            spans, no_answer = zip(*itertools.starmap(_candidates, group), strict=True)
            best = max(spans)
            if self.may_abstain and min(no_answer) > best:
                best = min(no_answer)
            predictions.append(span_prediction(example, best.start, best.end, best.probability))
        return predictions

    def score(
        self, examples: Sequence[Example], predictions: Sequence[Prediction]
    ) -> metrics.Scores:
        truth = [[answer.text for answer in example.label] for example in examples]
        return metrics.answers(truth, [clean(prediction["answer"]) for prediction in predictions])


def _answers(row: Row, context: str) -> list[Answer]:
    """Parses answers: a text, a list of texts or SQuAD objects, or `datasets`' dict of lists."""
    cell, where = row.label, row.where
    value = cell if isinstance(cell, str) and cell in context else cells.structure(cell)
    if value is None or (isinstance(value, str) and not clean(value)):
        raise UserError(f"{where}: the answer is missing. Write [] for a question with none.")
    if isinstance(value, dict) and isinstance(value.get("text"), list):
        pairs = itertools.zip_longest(value["text"], value.get("answer_start") or ())
        value = [{"text": text, "answer_start": start} for text, start in pairs]
    answers = []
    for answer in value if isinstance(value, list) else [value]:
        answer = (
            answer
            if isinstance(answer, dict)
            else {"text": answer, "answer_start": row.answer_start}
        )
        if not (text := cells.text(answer.get("text"), where)):
            raise UserError(f"{where}: an answer has no text.")
        answers.append(Answer(text, _find(text, context, cells.number(answer.get("answer_start")))))
    return answers


def _find(answer: str, context: str, near: float | None) -> int:
    """Finds the answer closest to `near`. Cleaning shifts offsets, and files count differently."""
    if near is None or near < 0:
        whole = re.search(f"(?<![A-Za-z0-9]){re.escape(answer)}(?![A-Za-z0-9])", context)
        return whole.start() if whole else context.find(answer)
    starts = context.find(answer, int(near)), context.rfind(answer, 0, int(near) + len(answer))
    return min(starts, key=lambda at: (at < 0, abs(at - near)))


def _token_span(answers: Sequence[Answer] | None, offsets: np.ndarray) -> tuple[int, int]:
    """Returns the first and last token of the first answer that occurs in the context."""
    for text, start in answers or ():
        if start >= 0:
            first = np.searchsorted(offsets[:, 1], start, "right")
            return int(first), int(np.searchsorted(offsets[:, 0], start + len(text))) - 1
    return -1, -1


def _candidates(window: Window, logits: np.ndarray) -> tuple[_Span, _Span]:
    """Returns a window's best span, and its no-answer span."""
    probabilities = softmax(logits.T, -1)
    no_answer = _Span(float(logits[0].sum()), float(probabilities[:, 0].prod()), 0, 0)
    if not len(window.offsets):
        return no_answer, no_answer
    starts, ends = logits[window.first_length : -1].T
    ends = np.concatenate([ends, np.full(_MAX_ANSWER - 1, -np.inf, ends.dtype)])
    totals = starts[:, None] + sliding_window_view(ends, _MAX_ANSWER)
    first, extra = divmod(int(totals.argmax()), _MAX_ANSWER)
    probability = (
        probabilities[0, window.first_length + first]
        * probabilities[1, window.first_length + first + extra]
    )
    start, end = int(window.offsets[first, 0]), int(window.offsets[first + extra, 1])
    return _Span(float(totals[first, extra]), float(probability), start, end), no_answer


def span_prediction(example: Example, start: int, end: int, probability: float) -> Prediction:
    """Returns the prediction for a span of the cleaned context, mapped to the original text."""
    context, raw = example.texts[1], example.source
    text = context[start:end]
    start += len(text) - len(text.lstrip())
    end = start + len(text.strip())
    if raw != context and end:

        def raw_length(count: int) -> int:
            """Returns the length of the raw prefix that has `count` characters once cleaned."""
            return bisect.bisect_left(range(len(raw)), count, key=lambda n: len(clean(raw[:n])))

        start, end = raw_length(start + 1) - 1, raw_length(end)
    return {"answer": raw[start:end], "score": probability, "start": start, "end": end}
