"""Token classification: a tag for each word, as in named-entity recognition."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from jaxtyping import Array

from ernie_jax.adapt import metrics
from ernie_jax.adapt.batching import HEAD
from ernie_jax.adapt.kinds import cells
from ernie_jax.adapt.kinds.classification import in_order
from ernie_jax.adapt.kinds.kind import Example, OnePass, Prediction, by_example, class_of
from ernie_jax.adapt.punctuation import splitting_punctuation
from ernie_jax.adapt.table import Row
from ernie_jax.adapt.windows import WORD, Window, WindowTokenizer
from ernie_jax.corpus.store.vocabulary import Vocabulary
from ernie_jax.data.schema import UNSCORED, Batch
from ernie_jax.errors import UserError
from ernie_jax.io.text import HAN
from ernie_jax.model.cross_entropy import cross_entropy

_UNSPACED = re.compile(f"[{HAN}\u3001-\u303f\uff01-\uff5e]")


@dataclass(frozen=True)
class Tagging(OnePass):
    """Joins words into running text, tokenized the same with or without spaces at punctuation.

    A word's first token predicts its tag. Its other tokens learn to continue the tag, so that the
    model also handles text that was split differently, or not at all. The head has only B and I
    tags, as transformers' pipeline expects.
    """

    name = "tagging"
    prediction_keys = "text", "tokens", "tags", "entities"
    layout = "words"
    level = "token"
    labels_by_token = True
    labels: Sequence[str]
    # The file's prefixes for an entity's first, inner, last and only word. None in an older model,
    # whose head has the file's own tags, and where only Chinese tokens continue a tag.
    scheme: str | None = None

    @classmethod
    def read(cls, row: Row, labelled: bool) -> Example:
        (cell,) = map(cells.structure, row.texts)
        if not labelled and not isinstance(cell, list):
            text = cells.text(row.texts[0], row.where)
            return Example(row.where, (text,), None, [word.span() for word in WORD.finditer(text)])
        words = [cells.text(word, row.where) for word in _listed(cell)]
        tags = None
        if labelled:
            tags = [cells.name(tag, row.where) for tag in _listed(cells.structure(row.label))]
            if len(tags) != len(words):
                raise UserError(f"{row.where}: {len(words)} word(s), but {len(tags)} tag(s).")
        text, spans = _join(words)
        return Example(row.where, (text,), tags, spans)

    @classmethod
    def fit(cls, examples: Sequence[Example]) -> Self:
        tags = {tag for example in examples for tag in example.label}
        if not tags:
            raise UserError("The training file has no words.")
        letters = {metrics.split_tag(tag)[0]: tag[0] for tag in sorted(tags)}
        is_bilou = bool({"L", "U"} & {letters.get("E"), letters.get("S")})
        ends = ("LU" if is_bilou else "ES") if letters.keys() & {"E", "S"} else ""
        tags = set(map(_as_iob, tags))
        tags |= {f"I{tag[1:]}" for tag in tags if metrics.split_tag(tag)[0] == "B"}
        return cls(in_order(tags), f"B{letters.get('I', 'I')}{ends}")

    def vocabulary(self, pretrained: Vocabulary) -> Vocabulary:
        return splitting_punctuation(pretrained) if self.scheme else pretrained

    @property
    def outputs(self) -> Sequence[str]:
        return self.labels

    @property
    def metric(self) -> str:
        # A bare "I" is a part-of-speech tag, not an entity.
        tags = self._prefixed(self.labels)
        has_entities = any(metrics.split_tag(tag)[1] and tag != "I" for tag in tags)
        return "f1" if has_entities else "accuracy"

    def windows(self, examples: Sequence[Example], tokenizer: WindowTokenizer) -> list[Window]:
        """Returns the examples' windows. A long example is split, so that no word is lost."""
        windows, room = [], tokenizer.length - 2
        classes = {label: number for number, label in enumerate(self.labels)}
        for number, (ids, offsets) in enumerate(tokenizer.encode([e.texts[0] for e in examples])):
            example, labels = examples[number], np.full(len(ids), UNSCORED)
            if example.label and ids:
                names = map(_as_iob, example.label) if self.scheme else example.label
                tags = np.array([class_of(name, classes, example.where) for name in names])
                words = _words_of(offsets, example.source)
                is_first = np.diff(words, prepend=-1) > 0
                labels = np.where(is_first, tags[words], self._continuing[tags[words]])
                if not self.scheme:
                    is_han = [bool(_UNSPACED.match(example.texts[0], at)) for at in offsets[:, 0]]
                    labels = np.where(is_first | np.array(is_han), labels, UNSCORED)
            for at in range(0, len(ids) or 1, room):
                part = slice(at, at + room)
                label = [UNSCORED, *labels[part].tolist(), UNSCORED]
                windows.append(
                    tokenizer.window(number, [ids[part]], label=label, offsets=offsets[part])
                )
        return windows

    def loss(self, logits: Array, batch: Batch) -> Array:
        return cross_entropy(logits, batch.targets[HEAD].labels)

    def decode(
        self, examples: Sequence[Example], windows: Sequence[Window], logits: Sequence[np.ndarray]
    ) -> list[Prediction]:
        predictions, has_entities = [], self.metric == "f1"
        for example, group in by_example(examples, windows, logits):
            parts = [(window.offsets, outputs[1:-1].argmax(1)) for window, outputs in group]
            offsets, best = map(np.concatenate, zip(*parts, strict=True))
            (text,), spans = example.texts, example.source
            tags = self._tags(spans, offsets, best)
            entities = list(metrics.entities(self._prefixed(tags))) if has_entities else []
            entity_spans = [(type, spans[a][0], spans[b - 1][1]) for type, a, b in entities]
            predictions.append(
                {
                    "text": text,
                    "tokens": [text[start:end] for start, end in spans],
                    "tags": self._in_scheme(tags, entities),
                    "entities": [
                        {"label": type, "text": text[start:end], "start": start, "end": end}
                        for type, start, end in entity_spans
                    ],
                }
            )
        return predictions

    def score(
        self, examples: Sequence[Example], predictions: Sequence[Prediction]
    ) -> metrics.Scores:
        truth = [self._prefixed(example.label) for example in examples]
        scores = metrics.tags(truth, [self._prefixed(p["tags"]) for p in predictions])
        return scores if self.metric == "f1" else {"accuracy": scores["accuracy"]}

    def _prefixed(self, tags: Sequence[str]) -> Sequence[str]:
        """Adds I- to bare tags if the labels include O, so that a run of them is one entity."""
        if not self.scheme or "O" not in self.labels:
            return tags
        return [tag if tag == "O" or metrics.split_tag(tag)[0] else f"I-{tag}" for tag in tags]

    def _in_scheme(self, tags: list[str], entities: Sequence[tuple[str, int, int]]) -> list[str]:
        """Converts IOB tags to the training file's scheme, if that marks where entities end."""
        if not self.scheme or len(self.scheme) < 4:
            return tags
        (first, inner, last, only), marked = tuple(self.scheme), list(tags)
        for _, start, end in entities:
            letters = first + inner * (end - start - 2) + last if end - start > 1 else only
            for at, letter in enumerate(letters, start):
                marked[at] = letter + tags[at][1:] if metrics.split_tag(tags[at])[0] else tags[at]
        return marked

    def _tags(self, spans: Sequence[Any], offsets: np.ndarray, best: np.ndarray) -> list[str]:
        """Returns each word's tag. A word with no tokens continues the previous token's tag."""
        if not len(best) or not spans:
            return ["O" if "O" in self.labels else self.labels[0]] * len(spans)
        word_ids, words = _words_of(offsets, spans), np.arange(len(spans))
        first = np.searchsorted(word_ids, words)
        before = best[np.maximum(first - 1, 0)]
        inherited = np.where(self._continuing[before] == UNSCORED, before, self._continuing[before])
        tags = np.where(np.isin(words, word_ids), best[np.minimum(first, len(best) - 1)], inherited)
        return [self.labels[tag] for tag in tags.tolist()]

    @cached_property
    def _continuing(self) -> np.ndarray:
        """Maps each class to that of a word's later tokens; to UNSCORED if the tags mark ends."""
        prefixes = {tag: metrics.split_tag(tag)[0] for tag in self.labels}
        if {"E", "S"} & set(prefixes.values()):
            return np.full(len(prefixes), UNSCORED)
        later = (f"I{tag[1:]}" if prefix else tag for tag, prefix in prefixes.items())
        return np.array([self.labels.index(tag) for tag in later])


def _as_iob(tag: str) -> str:
    prefix = metrics.split_tag(tag)[0]
    return {"S": "B", "E": "I"}.get(prefix, prefix) + tag[1:] if prefix else tag


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else str("" if value is None else value).split()


def _join(words: Sequence[str]) -> tuple[str, list[tuple[int, int]]]:
    """Joins words with spaces, except next to Chinese. Returns the text and each word's span."""
    spans: list[tuple[int, int]] = []
    parts, at = [], 0
    for before, word in itertools.pairwise(["", *words]):
        space = bool(spans) and not _UNSPACED.search(before[-1:] + word[:1])
        parts.append(" " * space + word)
        spans.append((at + space, at := at + len(parts[-1])))
    return "".join(parts), spans


def _words_of(offsets: np.ndarray, spans: Sequence[Any]) -> np.ndarray:
    """Returns the word in which each token starts. A space belongs to the word after it."""
    return np.searchsorted([end for _, end in spans[:-1]], offsets[:, 0], "right")
