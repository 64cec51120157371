"""Finding named entities: by rule, from a list of names, from the input's spans, or with spaCy."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ernie_jax.corpus.annotate import entity_rules, entity_spacy
from ernie_jax.corpus.annotate.entity_list import NameList, read_names
from ernie_jax.corpus.annotate.words import Mask, Text, Words, find_words
from ernie_jax.corpus.hashing import Indices


class Entities(NamedTuple):
    inside: Mask  # The word is part of an entity.
    continues: Mask  # The previous word is part of the same entity.


@dataclass(frozen=True)
class EntityFinder:
    """Holds only plain values, so that workers can receive it and its `repr` identifies it."""

    rules: bool = True
    names: str = ""  # One name on each line.
    pipeline: str = ""
    pipeline_version: str = ""

    @classmethod
    def of(
        cls, rules: bool, names: str | Path | None, pipeline: str | Path | None, encoding: str
    ) -> "EntityFinder":
        listed = "\n".join(read_names(str(names), encoding)) if names else ""
        return cls(rules, listed, *(entity_spacy.identify(str(pipeline)) if pipeline else ()))

    def find(
        self, text: Text, sentences: Indices, documents: Indices, inputs: Sequence[Sequence[int]]
    ) -> tuple[Words, Entities]:
        """Returns words and entities. `documents` indexes `sentences`, which indexes `text`."""
        found = [_locate_spans(inputs, text, sentences[documents[:-1]])]
        if self.names:
            found.append(self._name_list.find(text))
        if self.pipeline:
            pipeline = entity_spacy.load(self.pipeline, self.pipeline_version)
            found.append(entity_spacy.find(pipeline, text.string, sentences[: documents[-1] + 1]))
        spans = np.concatenate(found)
        words = find_words(text, sentences, spans.ravel())
        inside = entity_rules.find_names(words) if self.rules else np.zeros(len(words.keys), bool)
        continues = inside & np.roll(inside, 1)
        if len(spans):
            first = np.searchsorted(words.ends, spans[:, 0], "right")
            end = np.searchsorted(words.starts, spans[:, 1])
            inside |= _covered(first, end, len(inside))
            continues |= _covered(first + 1, end, len(inside))
        return words, Entities(inside, continues & ~words.opens_sentence)

    @cached_property
    def _name_list(self) -> NameList:
        return NameList(self.names.split("\n"))


def _locate_spans(inputs: Sequence[Sequence[int]], text: Text, documents: Indices) -> Indices:
    """Converts each document's spans, which do not count white space, to offsets in `text`."""
    if not any(inputs):
        return np.empty((0, 2), np.int64)
    chars = np.flatnonzero(text.table([not c.isspace() for c in text.characters], bool)[text.codes])
    firsts = np.repeat(np.searchsorted(chars, documents), [len(bounds) for bounds in inputs])
    spans = (firsts + np.fromiter(itertools.chain(*inputs), np.int64)).reshape(-1, 2)
    starts, ends = spans[spans[:, 1] > spans[:, 0]].T
    return np.stack([chars.take(starts, mode="clip"), chars.take(ends - 1, mode="clip") + 1], 1)


def _covered(starts: Indices, ends: Indices, size: int) -> Mask:
    starts, ends = starts[starts < ends], ends[starts < ends]
    steps = np.bincount(starts, minlength=size + 1) - np.bincount(ends, minlength=size + 1)
    return np.cumsum(steps[:size]) > 0
