"""Sentence reordering: a paragraph is cut at sentence ends and shuffled. In which order?"""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ernie_jax.corpus import ragged
from ernie_jax.corpus.hashing import Indices, below, key_of
from ernie_jax.corpus.shard import Shard
from ernie_jax.corpus.store import Corpus
from ernie_jax.data.examples import Examples, Source
from ernie_jax.data.objective import Objective
from ernie_jax.errors import UserError

# Passages of up to this share of a row are seldom truncated, and pack well.
_MAX_PASSAGE_SHARE = 0.6
_MAX_PARTS = 6


def orders(pieces: int) -> list[tuple[int, ...]]:
    """Returns the classes. In each, the i-th part shown is part `order[i]` of the passage."""
    return [order for n in range(1, pieces + 1) for order in itertools.permutations(range(n))]


@dataclass(frozen=True, kw_only=True)
class SentenceReordering(Objective):
    name = "sentence_reordering"
    level = "sentence"
    pieces: int = 3
    keep_junctions: bool = True  # See `Source`.

    def __post_init__(self) -> None:
        if not 2 <= self.pieces <= _MAX_PARTS:
            raise UserError(f"SentenceReordering.pieces must be from 2 to {_MAX_PARTS}.")

    def classes(self, corpus: Corpus) -> Sequence[str]:
        return [f"order {' '.join(str(i + 1) for i in order)}" for order in orders(self.pieces)]

    def source(self) -> Source:
        return ShuffledPassages(self.pieces, keep_junctions=self.keep_junctions)

    def missing(self, counts: Counter[str]) -> str | None:
        if counts["longest_document"] < self.pieces:
            return f"no document has {self.pieces} sentences"
        return None


@dataclass(frozen=True)
class ShuffledPassages(Source):
    pieces: int

    @property
    def parts(self) -> int:
        return self.pieces

    def tokens(self, counts: Counter[str]) -> int:
        return int(counts["divisible_tokens"] * 1.02)

    def draw(self, shard: Shard, row_length: int, key: int) -> Examples:
        first, size = self._passages(shard, row_length, key_of(key, "passages"))
        table = orders(self.pieces)
        num_parts = np.array([len(order) for order in table])
        # Every class that the passage has enough sentences for is equally likely.
        classes = below(key_of(key, "class"), np.searchsorted(num_parts, size, "right"))
        cuts = self._cuts(size, num_parts[classes], key_of(key, "cuts"))
        bounds = shard.sentences[first[:, None] + cuts]
        spans = np.stack([bounds[:, :-1], bounds[:, 1:]], -1)
        shown = np.array([[*order, *range(len(order), self.pieces)] for order in table])[classes]
        return Examples(np.take_along_axis(spans, shown[..., None], 1), classes)

    def _passages(self, shard: Shard, row_length: int, key: int) -> tuple[Indices, Indices]:
        """Returns each passage's first sentence and its number of sentences.

        A passage is a paragraph, or a section of a long one. In a span that starts anywhere, no
        part looks more like the first than another does, and a small model learns nothing.

        Passages are sized in sentences. Sized in tokens, each would open with the sentence that
        was too long for the one before, and the longest part would tend to be the first.
        """
        sizes, tokens = np.diff(shard.paragraphs), np.diff(shard.sentences[shard.paragraphs])
        max_size = (_MAX_PASSAGE_SHARE * row_length * sizes / tokens).astype(np.int64)
        wanted = self.pieces + below(key, np.maximum(max_size - self.pieces + 1, 1))
        counts = np.maximum(np.minimum(-(-sizes // wanted), sizes // self.pieces), sizes > 1)
        paragraph, number = ragged.run_ids(counts), ragged.ranges(0 * counts, counts)
        first, end = ((number + i) * sizes[paragraph] // counts[paragraph] for i in (0, 1))
        return shard.paragraphs[paragraph] + first, end - first

    def _cuts(self, size: Indices, pieces: Indices, key: int) -> Indices:
        """Returns the parts' sorted boundaries, drawn uniformly with Floyd's algorithm."""
        cuts = np.repeat(size[:, None], self.pieces + 1, 1)
        cuts[:, 0] = 0
        for step in range(1, self.pieces):
            highest = size - pieces + step
            cut = 1 + below(key_of(key, step), highest)
            cut = np.where((cuts == cut[:, None]).any(1), highest, cut)
            cuts[:, step] = np.where(step < pieces, cut, size)
        return np.sort(cuts, 1)
