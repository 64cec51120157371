"""The source for labelled pairs that `prepare` has already mined."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal

from ernie_jax.corpus.shard import Shard
from ernie_jax.data.examples import Examples, Source


@dataclass(frozen=True)
class MinedPairs(Source):
    ordinary = False
    table: Literal["discourse", "relevance"]

    @property
    def parts(self) -> int:
        return 2

    def tokens(self, counts: Counter[str]) -> int:
        return counts[f"{self.table}_tokens"] + 3 * counts[f"{self.table}_pairs"]

    def draw(self, shard: Shard, row_length: int, key: int) -> Examples:
        pairs = getattr(shard, self.table)
        return Examples(pairs[:, :4].reshape(-1, 2, 2), pairs[:, 4])
