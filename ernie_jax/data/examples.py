"""Examples as spans of a shard, and the sources that draw them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np

from ernie_jax.corpus.hashing import Indices, below
from ernie_jax.corpus.shard import Shard


class Examples(NamedTuple):
    """A set of examples. Each is `[CLS]`, then each of its parts followed by `[SEP]`."""

    spans: Indices  # [example, part, (start, end)]; unused parts come last and are empty.
    classes: Indices  # Each example's class, for a sentence-level objective.

    @property
    def lengths(self) -> Indices:
        parts = (self.spans[..., 1] - self.spans[..., 0]).T
        lengths: Indices = 1 + np.add.reduce([part + (part > 0) for part in parts])
        return lengths

    def take(self, indices: Indices) -> "Examples":
        return Examples(self.spans.take(indices, 0), self.classes[indices])

    @staticmethod
    def join(many: Sequence["Examples"]) -> "Examples":
        return Examples(*map(np.concatenate, zip(*many, strict=True)))


@dataclass(frozen=True)
class Source:
    """Draws a task's examples from a shard."""

    # Whether the packer may cut an example in two. Only for examples of one part.
    divisible: ClassVar[bool] = False
    # Whether the examples are ordinary text, which can carry token-level objectives.
    ordinary: ClassVar[bool] = True
    # Whether an overlong part is truncated in the middle, which keeps the text next to the other
    # parts. Otherwise it is truncated at the end.
    keep_junctions: bool = field(default=False, kw_only=True)

    @property
    def parts(self) -> int:
        """The maximum number of parts in an example."""
        return 1

    def tokens(self, counts: Counter[str]) -> int:
        """Estimates how many tokens `draw` returns for a shard; 0 means no examples."""
        raise NotImplementedError

    def draw(self, shard: Shard, row_length: int, key: int) -> Examples:
        """Returns one pass of examples. The packer shuffles them and truncates long ones."""
        raise NotImplementedError


@dataclass(frozen=True)
class Passages(Source):
    """Running text from one document, cut wherever a row ends."""

    divisible = True
    # Split each document at a random sentence, so even a short one has text outside an example.
    halve: bool = False

    def tokens(self, counts: Counter[str]) -> int:
        return counts["tokens"] + 2 * (1 + self.halve) * counts["documents"]

    def draw(self, shard: Shard, row_length: int, key: int) -> Examples:
        cuts = shard.documents
        if self.halve:
            cuts = np.union1d(cuts, cuts[:-1] + 1 + below(key, np.diff(cuts) - 1))
        bounds = shard.sentences[cuts]
        spans = np.stack([bounds[:-1], bounds[1:]], 1)[:, None]
        return Examples(spans, np.zeros(len(spans), np.int64))
