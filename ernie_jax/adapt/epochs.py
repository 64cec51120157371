"""Planning which rows each step of fine-tuning trains on."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from ernie_jax.adapt import batching, shapes
from ernie_jax.adapt.windows import Window
from ernie_jax.corpus.hashing import key_of, permutation
from ernie_jax.data import packing
from ernie_jax.data.packing import Packed, Shape
from ernie_jax.data.schema import Batch

# The default is three epochs, or as many more as a small data set needs for enough updates.
DEFAULT_EPOCHS, _MAX_EPOCHS, _MIN_STEPS = 3, 30, 500


class Budget(NamedTuple):
    batch_size: int
    seed: int
    epochs: int | None
    steps: int | None
    platform: str
    unit: int  # A batch's rows must be a multiple of this.

    def rounded(self, rows: int) -> int:
        return shapes.round_up(rows, self.unit)


class Plan(NamedTuple):
    ends: Sequence[int]  # The last step of each epoch.
    rows: int
    length: int
    batch: Callable[[int], Any]  # Returns a step's batch.
    unscored_until: int = 0  # An epoch that ends by this step is neither scored nor kept.

    @property
    def steps(self) -> int:
        return self.ends[-1]

    @property
    def scored(self) -> list[int]:
        return [end for end in self.ends if end > self.unscored_until]

    def padded_to(self, unit: int) -> "Plan":
        """Returns a plan whose batches have each array's rows padded to a multiple of `unit`."""

        def pad(x: np.ndarray) -> np.ndarray:
            padding = -len(x) % unit
            return np.pad(x, [(0, padding)] + [(0, 0)] * (x.ndim - 1)) if padding else x

        return self._replace(batch=lambda step: jax.tree.map(pad, self.batch(step)))


class Epochs:
    """Shuffles and packs each epoch anew, so a step has only about `batch_size` windows."""

    def __init__(
        self,
        lengths: Sequence[int],
        length: int,
        batch_size: int,
        seed: int,
        epochs: int | None = None,
        steps: int | None = None,
    ) -> None:
        self._steps: list[Packed] = []
        self.ends: list[int] = []  # The last step of each epoch.
        size = 0
        while not self._is_enough(epochs, steps):
            key = key_of(seed, "epoch", len(self.ends))
            rows = packing.best_fit(lengths, permutation(key, len(lengths)).tolist(), length)
            # The rows that were opened last got the fewest short windows.
            rows = [rows[n] for n in permutation(key_of(key, "rows"), len(rows))]
            size = size or min(len(rows), max(1, round(batch_size * len(rows) / len(lengths))))
            count = -(-len(rows) // size)
            self._steps += [rows[n::count] for n in range(count)]
            self.ends.append(min(len(self._steps), steps or len(self._steps)))
        self.shape = Shape(size, length, max(map(shapes.slots_for, self._steps)))

    @classmethod
    def of(cls, windows: Sequence[Window], budget: Budget) -> "Epochs":
        lengths = [len(window.tokens) for window in windows]
        return cls(lengths, shapes.row_length(lengths, budget.platform), *budget[:4])

    def plan(self, windows: Sequence[Window], budget: Budget, by_token: bool) -> Plan:
        shape = self.shape._replace(rows=budget.rounded(self.shape.rows))

        def batch(step: int) -> Batch:
            return batching.to_batch(windows, self.rows(step), shape, by_token)

        return Plan(self.ends, shape.rows, shape.length, batch)

    def rows(self, step: int) -> Packed:
        return self._steps[step - 1]

    def _is_enough(self, epochs: int | None, steps: int | None) -> bool:
        done = len(self.ends)
        if steps or epochs:
            return len(self._steps) >= steps if steps else done == epochs
        return done >= _MAX_EPOCHS or (done >= DEFAULT_EPOCHS and len(self._steps) >= _MIN_STEPS)
