"""A task's packed rows, as a function of their index."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ernie_jax.corpus import ragged
from ernie_jax.corpus.hashing import Indices, key_of, permutation
from ernie_jax.corpus.shard import Shard
from ernie_jax.corpus.store import TRAIN, Corpus
from ernie_jax.data import shard_plan
from ernie_jax.data.block import Block, Ints
from ernie_jax.data.objective import Task

# Rows are shuffled within this many shards, which bounds the files in use.
OPEN_SHARDS = 16

_Planned = tuple[Shard, shard_plan.Plan]


class Example(NamedTuple):
    tokens: Ints
    sentence_ids: Ints
    labels: dict[str, Ints]  # For each objective, one label per token or a scalar.


class Rows(NamedTuple):
    block: Block
    labels: dict[str, Ints]

    def examples(self) -> Iterator[Example]:
        block = self.block
        for row, slot in np.argwhere(block.ends > block.starts).tolist():
            span = row, slice(block.starts[row, slot], block.ends[row, slot])
            labels = {
                name: values[span] if values.shape == block.tokens.shape else values[row, slot]
                for name, values in self.labels.items()
            }
            yield Example(block.tokens[span], block.sentence_ids[span], labels)


class Stream:
    """An endless sequence of passes, each a fresh shuffle of shards and then of their rows.

    A shard's rows in a pass are counted from the manifest, so finding a row takes the same time
    at any index.
    """

    def __init__(
        self, task: Task, corpus: Corpus, row_length: int, seed: int, split: str = TRAIN
    ) -> None:
        self.task, self.corpus, self.row_length = task, corpus, row_length
        self._key = key_of(seed, task.name, split)
        self._shards = [info for info in corpus.shards[split] if task.source.tokens(info.counts)]
        tokens = [task.source.tokens(info.counts) for info in self._shards]
        self._counts = np.array([shard_plan.rows_for(n, row_length) for n in tokens], np.int64)
        self.rows_per_pass = int(self._counts.sum())
        self._prefetched: set[int] = set()
        self._order = lru_cache(2)(self._shuffle_shards)
        self._window = lru_cache(2)(self._shuffle_window)
        self._plan = lru_cache(OPEN_SHARDS)(self._plan_shard)
        self._open = lru_cache(OPEN_SHARDS)(lambda shard: self._shards[shard].open())

    def rows(self, indices: Indices) -> Rows:
        return self._build(self._locate(indices))

    def batch(self, first: int, size: int, rows: Indices) -> Rows:
        """Returns `rows` of the batch at `first`, which is sorted so a host reads few shards."""
        locs = self._locate(first + np.arange(size))
        return self._build(locs[np.argsort(locs[:, 1] % OPEN_SHARDS, kind="stable")[rows]])

    def one_pass(self, batch_size: int) -> Iterator[Rows]:
        """Yields every example exactly once; the last block is padded with empty rows."""
        for first in range(0, len(self._shards), OPEN_SHARDS):
            plans = []
            for number in range(first, min(first + OPEN_SHARDS, len(self._shards))):
                shard, key = self._open(number), key_of(self._key, "once", number)
                plans.append(
                    (shard, shard_plan.plan_once(self.task.source, shard, self.row_length, key))
                )
            counts = np.array([len(plan.rows) - 1 for _, plan in plans])
            window = _shuffle_rows(counts, key_of(self._key, "once"))
            for start in range(0, len(window), batch_size):
                slots, planned = window[start : start + batch_size].T
                yield self._fill(batch_size, slots, planned, plans.__getitem__)

    def _locate(self, indices: Indices) -> Indices:
        """Returns each index's (epoch, shard's position in that epoch, row within the shard)."""
        locs = np.empty((len(indices), 3), np.int64)
        locs[:, 0], within = np.divmod(indices, self.rows_per_pass)
        for epoch in np.unique(locs[:, 0]).tolist():
            starts = self._order(epoch)[1]
            rows = np.flatnonzero(locs[:, 0] == epoch)
            windows = np.searchsorted(starts, within[rows], "right") - 1
            for window in np.unique(windows).tolist():
                subset = rows[windows == window]
                locs[subset, 1:] = self._window(epoch, window)[within[subset] - starts[window]]
                locs[subset, 1] += window * OPEN_SHARDS
        return locs

    def _build(self, locs: Indices) -> Rows:
        shards = len(self._shards)
        visits = locs[:, 0] * shards + locs[:, 1]
        needed = set(visits.tolist()) - self._prefetched
        # A host keeps its position among the open shards, so prefetch that one of the next window.
        for visit in sorted(needed | {visit + OPEN_SHARDS for visit in needed}):
            self._shards[self._order(visit // shards)[0][visit % shards]].prefetch()
        self._prefetched = set(visits.tolist())
        return self._fill(len(locs), visits, locs[:, 2], self._plan)

    def _fill(
        self, size: int, sources: Indices, planned: Indices, plan: Callable[[int], _Planned]
    ) -> Rows:
        block = Block.empty(self.corpus.vocabulary, size, self.row_length)
        for source in np.unique(sources).tolist():
            subset = np.flatnonzero(sources == source)
            block.fill(subset, *plan(source), planned[subset])
        return Rows(block, self.task.label(block))

    def _shuffle_shards(self, epoch: int) -> tuple[Indices, Indices]:
        """Returns the epoch's order of shards, and the row at which each window starts."""
        order = permutation(key_of(self._key, epoch), len(self._shards))
        return order, ragged.offsets_of(self._counts[order])[:-1:OPEN_SHARDS]

    def _shuffle_window(self, epoch: int, window: int) -> Indices:
        shards = self._order(epoch)[0][window * OPEN_SHARDS :][:OPEN_SHARDS]
        return _shuffle_rows(self._counts[shards], key_of(self._key, epoch, "window", window))

    def _plan_shard(self, visit: int) -> _Planned:
        """Opens and plans a shard. `visit` counts the shards read across all epochs."""
        epoch, visit = divmod(visit, len(self._shards))
        number = int(self._order(epoch)[0][visit])
        shard, key = self._open(number), key_of(self._key, epoch, "shard", number)
        count = int(self._counts[number])
        return shard, shard_plan.plan_rows(self.task.source, shard, self.row_length, key, count)


def _shuffle_rows(counts: Indices, key: int) -> Indices:
    """Returns the rows of a few shards in random order, each as (shard, row)."""
    rows = np.stack([ragged.run_ids(counts), ragged.ranges(0 * counts, counts)], 1)
    return rows.take(permutation(key, len(rows)), 0)
