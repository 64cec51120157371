"""A task's packed rows, as a function of their index."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ernie_jax.corpus import ragged
from ernie_jax.corpus.hashing import Indices, key_of, permutation
from ernie_jax.corpus.shard import Shard
from ernie_jax.corpus.store import TRAIN, Corpus
from ernie_jax.data import packing
from ernie_jax.data.block import Block, Ints
from ernie_jax.data.objective import Task

# Rows are shuffled within this many shards, which bounds the files in use.
OPEN_SHARDS = 16


class Example(NamedTuple):
    tokens: Ints
    sentence_ids: Ints
    labels: dict[str, Ints]  # By objective: one label a token, or a scalar.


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


class _Window(NamedTuple):
    """The open shards, and the shard and planned row behind each of their shuffled rows."""

    plans: list[tuple[Shard, packing.Plan]]
    shard: Indices
    row: Indices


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
        self._counts = np.array([packing.rows_for(n, row_length) for n in tokens], np.int64)
        self.rows_per_pass = int(self._counts.sum())
        self._order = lru_cache(1)(self._shuffle_shards)
        self._window = lru_cache(1)(self._plan_window)
        self._open = lru_cache(OPEN_SHARDS)(lambda shard: self._shards[shard].open())

    def rows(self, indices: Indices) -> Rows:
        block = Block.empty(self.corpus.vocabulary, len(indices), self.row_length)
        passes, within = np.divmod(indices, self.rows_per_pass)
        for epoch in np.unique(passes).tolist():
            starts = self._order(epoch)[1]
            rows = np.flatnonzero(passes == epoch)
            windows = np.searchsorted(starts, within[rows], "right") - 1
            for window in np.unique(windows).tolist():
                mine = rows[windows == window]
                _fill(block, mine, self._window(epoch, window), within[mine] - starts[window])
        return Rows(block, self.task.label(block))

    def once(self, batch_size: int) -> Iterator[Rows]:
        """Every example of one pass exactly once; the last block ends in empty rows."""
        for first in range(0, len(self._shards), OPEN_SHARDS):
            plans = []
            for number in range(first, min(first + OPEN_SHARDS, len(self._shards))):
                shard, key = self._open(number), key_of(self._key, "once", number)
                plans.append(
                    (shard, packing.plan_once(self.task.source, shard, self.row_length, key))
                )
            window = _shuffle_rows(plans, key_of(self._key, "once"))
            for start in range(0, len(window.row), batch_size):
                places = np.arange(start, min(start + batch_size, len(window.row)))
                block = Block.empty(self.corpus.vocabulary, batch_size, self.row_length)
                _fill(block, places - start, window, places)
                yield Rows(block, self.task.label(block))

    def _shuffle_shards(self, epoch: int) -> tuple[Indices, Indices]:
        """The pass's shards in order, and the row at which each window starts."""
        order = permutation(key_of(self._key, epoch), len(self._shards))
        return order, ragged.offsets_of(self._counts[order])[:-1:OPEN_SHARDS]

    def _plan_window(self, epoch: int, window: int) -> _Window:
        plans = []
        for number in self._order(epoch)[0][window * OPEN_SHARDS :][:OPEN_SHARDS].tolist():
            shard, key = self._open(number), key_of(self._key, epoch, "shard", number)
            count = int(self._counts[number])
            plan = packing.plan_rows(self.task.source, shard, self.row_length, key, count)
            plans.append((shard, plan))
        return _shuffle_rows(plans, key_of(self._key, epoch, "window", window))


def _shuffle_rows(plans: Sequence[tuple[Shard, packing.Plan]], key: int) -> _Window:
    counts = np.array([len(plan.rows) - 1 for _, plan in plans])
    order = permutation(key, int(counts.sum()))
    rows = ragged.ranges(np.zeros_like(counts), counts)
    return _Window(list(plans), ragged.owners_of(counts)[order], rows[order])


def _fill(block: Block, rows: Indices, window: _Window, places: Indices) -> None:
    shards = window.shard[places]
    for number in np.unique(shards).tolist():
        mine = shards == number
        shard, plan = window.plans[number]
        block.fill(rows[mine], shard, plan, window.row[places[mine]])
