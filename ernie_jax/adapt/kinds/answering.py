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

# In pieces. The first two shrink with short windows.
_LONGEST_QUESTION, _OVERLAP, _LONGEST_ANSWER = 64, 128, 50


class Answer(NamedTuple):
    text: str
    start: int  # Or -1, if the context does not hold these very words.


class _Span(NamedTuple):
    total: float  # Of its two logits.
    probability: float
    start: int
    end: int


@dataclass(frozen=True)
class Answering(OnePass):
    """A window without the answer points at its [CLS]."""

    name = "answering"
    gives: ClassVar[tuple[str, ...]] = "answer", "score", "start", "end"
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
        windows, longest = [], min(_LONGEST_QUESTION, tokenizer.length // 2)
        questions = tokenizer.ids([example.texts[0] for example in examples])
        contexts = tokenizer.pieces([example.texts[1] for example in examples])
        for number, (whole, (ids, offsets)) in enumerate(zip(questions, contexts, strict=True)):
            question, (first, last) = whole[:longest], _pieces_of(examples[number].label, offsets)
            room = tokenizer.length - 3 - len(question)
            overlap = min(_OVERLAP, room // 2)
            for at in range(0, max(1, len(ids) - overlap), room - overlap):
                part, shift = slice(at, at + room), len(question) + 2 - at
                label = (first + shift, last + shift) if at <= first <= last < at + room else (0, 0)
                more = {"truncated": question != whole, "label": label, "offsets": offsets[part]}
                windows.append(tokenizer.window(number, [question, ids[part]], **more))
        return windows

    def loss(self, logits: Array, batch: Batch) -> Array:
        """Each window's positions compete only with each other."""
        starts, labels, _ = batch.targets[HEAD]
        assert starts is not None
        is_own = batch.segments[:, None] == jnp.arange(1, starts.shape[1] + 1)[:, None]
        own = jnp.where(is_own[:, :, None], logits.swapaxes(1, 2)[:, None], -1e9)
        in_row = jnp.where(labels == UNSCORED, UNSCORED, labels + starts[..., None])
        return cross_entropy(own, in_row) / 2

    def decode(
        self, examples: Sequence[Example], windows: Sequence[Window], logits: Sequence[np.ndarray]
    ) -> list[Prediction]:
        predictions = []
        for example, group in by_example(examples, windows, logits):
            spans, nothing = zip(*itertools.starmap(_candidates, group), strict=True)
            best = max(spans)
            if self.may_abstain and min(nothing) > best:
                best = min(nothing)
            predictions.append(in_users_text(example, best.start, best.end, best.probability))
        return predictions

    def score(
        self, examples: Sequence[Example], predictions: Sequence[Prediction]
    ) -> metrics.Scores:
        truth = [[answer.text for answer in example.label] for example in examples]
        return metrics.answers(truth, [clean(prediction["answer"]) for prediction in predictions])


def _answers(row: Row, context: str) -> list[Answer]:
    """From a text, a list of texts or of SQuAD's objects, or `datasets`' object of lists."""
    cell, where = row.label, row.where
    given = cell if isinstance(cell, str) and cell in context else cells.structure(cell)
    if given is None or (isinstance(given, str) and not clean(given)):
        raise UserError(f"{where}: the answer is missing. Write [] for a question with none.")
    if isinstance(given, dict) and isinstance(given.get("text"), list):
        pairs = itertools.zip_longest(given["text"], given.get("answer_start") or ())
        given = [{"text": text, "answer_start": start} for text, start in pairs]
    found = []
    for answer in given if isinstance(given, list) else [given]:
        answer = (
            answer
            if isinstance(answer, dict)
            else {"text": answer, "answer_start": row.answer_start}
        )
        if not (text := cells.text(answer.get("text"), where)):
            raise UserError(f"{where}: an answer has no text.")
        found.append(Answer(text, _find(text, context, cells.number(answer.get("answer_start")))))
    return found


def _find(answer: str, context: str, near: float | None) -> int:
    """Cleaning moves the text a little, and files count their offsets in several ways."""
    if near is None or near < 0:
        whole = re.search(f"(?<![A-Za-z0-9]){re.escape(answer)}(?![A-Za-z0-9])", context)
        return whole.start() if whole else context.find(answer)
    places = context.find(answer, int(near)), context.rfind(answer, 0, int(near) + len(answer))
    return min(places, key=lambda at: (at < 0, abs(at - near)))


def _pieces_of(answers: Sequence[Answer] | None, offsets: np.ndarray) -> tuple[int, int]:
    """The first and the last piece of the first answer that the context holds."""
    for text, start in answers or ():
        if start >= 0:
            first = np.searchsorted(offsets[:, 1], start, "right")
            return int(first), int(np.searchsorted(offsets[:, 0], start + len(text))) - 1
    return -1, -1


def _candidates(window: Window, logits: np.ndarray) -> tuple[_Span, _Span]:
    """A window's best span, and its case for no answer."""
    probabilities = softmax(logits.T, -1)
    nothing = _Span(float(logits[0].sum()), float(probabilities[:, 0].prod()), 0, 0)
    if not len(window.offsets):
        return nothing, nothing
    starts, ends = logits[window.first_length : -1].T
    ends = np.concatenate([ends, np.full(_LONGEST_ANSWER - 1, -np.inf, ends.dtype)])
    totals = starts[:, None] + sliding_window_view(ends, _LONGEST_ANSWER)
    first, more = divmod(int(totals.argmax()), _LONGEST_ANSWER)
    probability = (
        probabilities[0, window.first_length + first]
        * probabilities[1, window.first_length + first + more]
    )
    start, end = int(window.offsets[first, 0]), int(window.offsets[first + more, 1])
    return _Span(float(totals[first, more]), float(probability), start, end), nothing


def in_users_text(example: Example, start: int, end: int, probability: float) -> Prediction:
    """From a span of the clean context."""
    context, raw = example.texts[1], example.source
    text = context[start:end]
    start += len(text) - len(text.lstrip())
    end = start + len(text.strip())
    if raw != context and end:

        def through(count: int) -> int:
            """How many of the raw characters hold `count` clean ones."""
            return bisect.bisect_left(range(len(raw)), count, key=lambda n: len(clean(raw[:n])))

        start, end = through(start + 1) - 1, through(end)
    return {"answer": raw[start:end], "score": probability, "start": start, "end": end}
