"""Converting labelled rows to the one batch layout that every task shares."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ernie_jax.corpus.hashing import Indices, fraction, kernel, key_of, mix
from ernie_jax.data.block import Block, Ints
from ernie_jax.data.schema import UNSCORED, Batch, Head, Targets
from ernie_jax.data.stream import Rows
from ernie_jax.errors import UserError


def to_batch(rows: Rows, heads: Sequence[Head], task_id: int, row_ids: Indices) -> Batch:
    """Builds a batch. `row_ids` are the rows' indices in the global batch."""
    block = rows.block
    count, length = block.tokens.shape
    targets = {}
    for head in heads:
        labels = rows.labels.get(head.name)
        if labels is None:
            labels = np.full((count, head.slots(length)), UNSCORED, np.int32)
        elif not UNSCORED <= labels.min() <= labels.max() < head.classes:
            raise UserError(
                f"{head.name} gave labels from {labels.min()} to {labels.max()}; its classes are "
                f"0 to {head.classes - 1}, and {UNSCORED} is unscored."
            )
        if head.predicts_tokens:
            at, labels = _gather_labels(labels, head.slots(length))
            draws = _uniform_draws(block, at) if head.has_generator else None
            targets[head.name] = Targets(at, labels, draws)
        else:
            targets[head.name] = Targets(block.starts if head.level == "sentence" else None, labels)
    return Batch(
        block.tokens,
        block.positions,
        block.sentence_ids,
        block.segments,
        task=np.full(count, task_id, np.int32),
        row=row_ids.astype(np.int32),
        targets=targets,
    )


def join(batches: Sequence[Batch]) -> Batch:
    """Concatenates batches along their rows."""

    def joined(*parts: Any) -> Any:
        return None if parts[0] is None else np.concatenate(parts)

    if len(batches) == 1:
        return batches[0]
    targets = {
        name: Targets(*map(joined, *(batch.targets[name] for batch in batches)))
        for name in batches[0].targets
    }
    return Batch._make([*map(joined, *(batch[:-1] for batch in batches)), targets])


def _uniform_draws(block: Block, at: Ints) -> np.ndarray:
    """Returns random numbers keyed by example and position, so packing does not change them."""
    slots, positions = (np.take_along_axis(x, at, 1) for x in (block.segments - 1, block.positions))
    keys = mix(np.take_along_axis(block.keys, slots, 1), np.array([key_of("draws")], np.uint64))
    return np.asarray(fraction(mix(keys, positions.astype(np.uint64))), np.float32)


@kernel
def _gather_labels(labels: Ints, slots: int) -> tuple[Ints, Ints]:
    """Returns the positions that have a label, and those labels, padded to `slots`."""
    positions = np.zeros((len(labels), slots), np.int32)
    kept = np.full_like(positions, UNSCORED)
    scored = np.empty(labels.shape[1], np.int32)
    for row in range(len(labels)):
        count = 0
        for i in range(labels.shape[1]):
            scored[count] = i
            count += labels[row, i] != UNSCORED
        if count > slots:
            raise ValueError("An objective scored more of a row than its head's share.")
        for slot in range(count):
            positions[row, slot], kept[row, slot] = scored[slot], labels[row, scored[slot]]
    return positions, kept
