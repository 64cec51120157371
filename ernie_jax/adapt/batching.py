"""Building a batch from packed windows."""

import itertools
from collections.abc import Sequence

import numpy as np

from ernie_jax.adapt.windows import Window
from ernie_jax.data.packing import Packed, RowLayout, Shape
from ernie_jax.data.schema import UNSCORED, Batch, Targets

HEAD = "output"  # The name of a downstream task's head.


def layout_of(windows: Sequence[Window], rows: Packed, shape: Shape) -> RowLayout:
    return RowLayout([[len(windows[n].tokens) for n in row] for row in rows], shape)


def to_batch(
    windows: Sequence[Window], rows: Packed, shape: Shape, by_token: bool = False
) -> Batch:
    """Builds a batch. A window has one label or, with `by_token`, one label per token."""
    if not rows:
        # An empty batch is built from one window, to get the dtypes, and then cleared.
        batch = to_batch(windows, [[0]], shape, by_token)
        batch.segments[:], batch.targets[HEAD].labels[:] = 0, UNSCORED
        return batch
    layout, packed = layout_of(windows, rows, shape), [windows[n] for row in rows for n in row]
    tokens = np.fromiter(itertools.chain.from_iterable(w.tokens for w in packed), np.int32)
    first_lengths = np.repeat([window.first_length for window in packed], layout.lengths)
    positions, labels = layout.positions, [window.label for window in packed]
    targets = Targets(
        layout.by_example(layout.starts + [window.head_position for window in packed]),
        layout.by_token(np.concatenate(labels), UNSCORED)
        if by_token
        else layout.by_example(labels, UNSCORED),
    )
    sentence_ids = (positions >= layout.by_token(first_lengths, 1)).astype(np.int32)
    index = np.arange(shape.rows, dtype=np.int32)
    ids = layout.by_token(tokens), positions, sentence_ids, layout.segments
    return Batch(*ids, task=0 * index, row=index, targets={HEAD: targets})
