"""From labelled rows to the one batch layout that every task shares."""

from collections.abc import Sequence

import numpy as np

from ernie_jax.corpus.hashing import Indices
from ernie_jax.data.block import Ints
from ernie_jax.data.schema import UNSCORED, Batch, Head, Targets
from ernie_jax.data.stream import Rows


def to_batch(rows: Rows, heads: Sequence[Head], task_id: int, places: Indices) -> Batch:
    """`places` are the rows' indices in the global batch."""
    block = rows.block
    count, length = block.tokens.shape
    targets = {}
    for head in heads:
        labels = rows.labels.get(head.name)
        if labels is None:
            labels = np.full((count, head.slots(length)), UNSCORED, np.int32)
        if head.level == "vocabulary":
            targets[head.name] = _scored_only(labels, head.slots(length))
        else:
            targets[head.name] = Targets(block.starts if head.level == "sentence" else None, labels)
    return Batch(
        block.tokens,
        block.positions,
        block.sentence_ids,
        block.segments,
        task=np.full(count, task_id, np.int32),
        row=places.astype(np.int32),
        targets=targets,
    )


def _scored_only(labels: Ints, slots: int) -> Targets:
    scored = np.flatnonzero(labels != UNSCORED)
    row, position = np.divmod(scored, labels.shape[1])
    slot = np.arange(len(row)) - np.searchsorted(row, np.arange(len(labels)))[row]
    positions = np.zeros((len(labels), slots), np.int32)
    kept = np.full_like(positions, UNSCORED)
    # A label beyond the last slot raises here rather than being lost.
    positions[row, slot], kept[row, slot] = position, labels.ravel()[scored]
    return Targets(positions, kept)
