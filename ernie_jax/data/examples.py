"""Examples as spans of a shard, and the sources that draw them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np

from ernie_jax.corpus.hashing import Indices, below
from ernie_jax.corpus.shard import Shard


class Examples(NamedTuple):
    """Each is `[CLS]`, then each of its parts followed by `[SEP]`."""

    spans: Indices  # [example, part, (start, end)]; unused parts come last and are empty.
    classes: Indices  # What the source knows of each, for a sentence-level objective.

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
    """Where a task's examples come from."""

    # Whether the packer may cut an example in two. Only for examples of one part.
    divisible: ClassVar[bool] = False
    # Whether the examples are ordinary text, which can carry token-level objectives.
    ordinary: ClassVar[bool] = True
    # Whether a part that is too long loses its middle, and so keeps what joins it to the others.
    # Else it loses its end.
    keep_junctions: bool = field(default=False, kw_only=True)

    @property
    def parts(self) -> int:
        """The most parts in an example."""
        return 1

    def tokens(self, counts: Counter[str]) -> int:
        """About how many tokens `draw` gives for a shard; 0 if it would give no example."""
        raise NotImplementedError

    def draw(self, shard: Shard, row_length: int, key: int) -> Examples:
        """One pass over the shard. The packer shuffles the examples and trims long ones."""
        raise NotImplementedError


@dataclass(frozen=True)
class Passages(Source):
    """Running text from one document, cut wherever a row ends."""

    divisible = True
    # Cut each document at a random sentence, so that even a short one has an elsewhere.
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
