"""Which words are named entities: by rule, from a list, from the input, or by spaCy."""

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
    continues: Mask  # The word before it is part of the same one.


@dataclass(frozen=True)
class EntityFinder:
    """Plain values, so that it reaches any worker and its `repr` tells it from any other."""

    rules: bool = True
    names: str = ""  # One a line.
    pipeline: str = ""
    pipeline_version: str = ""

    @classmethod
    def of(
        cls, rules: bool, names: str | Path | None, pipeline: str | Path | None, encoding: str
    ) -> "EntityFinder":
        listed = "\n".join(read_names(str(names), encoding)) if names else ""
        return cls(rules, listed, *(entity_spacy.identify(str(pipeline)) if pipeline else ()))

    def find(
        self, text: Text, sentences: Indices, documents: Indices, given: Sequence[Sequence[int]]
    ) -> tuple[Words, Entities]:
        """`documents` index `sentences`, which index `text`. `given` is each document's spans."""
        found = [_placed(given, text, sentences[documents[:-1]])]
        if self.names:
            found.append(self._list.find(text))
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
    def _list(self) -> NameList:
        return NameList(self.names.split("\n"))


def _placed(given: Sequence[Sequence[int]], text: Text, documents: Indices) -> Indices:
    """Spans that count no white space, from their document's start, as characters of `text`."""
    if not any(given):
        return np.empty((0, 2), np.int64)
    ink = np.flatnonzero(text.table([not c.isspace() for c in text.characters], bool)[text.codes])
    firsts = np.repeat(np.searchsorted(ink, documents), [len(bounds) for bounds in given])
    spans = (firsts + np.fromiter(itertools.chain(*given), np.int64)).reshape(-1, 2)
    starts, ends = spans[spans[:, 1] > spans[:, 0]].T
    return np.stack([ink.take(starts, mode="clip"), ink.take(ends - 1, mode="clip") + 1], 1)


def _covered(starts: Indices, ends: Indices, size: int) -> Mask:
    starts, ends = starts[starts < ends], ends[starts < ends]
    steps = np.bincount(starts, minlength=size + 1) - np.bincount(ends, minlength=size + 1)
    return np.cumsum(steps[:size]) > 0
