"""Held-out loss and accuracy for each objective, beside what guessing would score."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from ernie_jax.data.schema import Batch, Head
from ernie_jax.model.parameters import Parameters
from ernie_jax.train.guessing import Guesser, guess_replaced

Report = dict[str, dict[str, float]]
_Z = 1.96  # For 95%.


class HeldOut(NamedTuple):
    """Fixed batches of one task, and the heads that are judged on them."""

    batches: Sequence[Batch]
    last_batches: Sequence[Batch]  # For a run's last step.
    guessers: Mapping[Head, Guesser]


class Evaluator:
    def __init__(
        self, score: Callable[[Parameters, Batch], Mapping[str, Any]], sets: Sequence[HeldOut]
    ) -> None:
        """`score` gives each head's summed loss and its number of right answers."""
        self._score, self._sets = score, sets

    def __call__(self, parameters: Parameters, is_last: bool = False) -> Report:
        report = {}
        for usual, last, guessers in self._sets:
            batches = last if is_last else usual
            scores = jax.device_get([self._score(parameters, batch) for batch in batches])
            for head, guesser in guessers.items():
                if not (guessing := guesser.score(batches)):
                    continue
                if head.level == "replaced":
                    changed = sum(int(s[f"{head.name}.generator"][1]) for s in scores)
                    guessing = guess_replaced(changed, sum(int(b.real.sum()) for b in batches))
                total = np.sum([s[head.name] for s in scores], 0, float)
                loss, accuracy = (total / guessing["targets"]).tolist()
                low, high = interval(accuracy, guessing["targets"])
                own = {"accuracy": accuracy, "accuracy_low": low, "accuracy_high": high}
                report[head.name] = {"loss": loss, **own, **guessing}
        return report


def interval(accuracy: float, targets: float) -> tuple[float, float]:
    """Wilson's, at 95%."""
    extra = _Z**2 / targets
    half = math.sqrt(extra * accuracy * (1 - accuracy) + extra**2 / 4)
    low, high = ((accuracy + extra / 2 + side * half) / (1 + extra) for side in (-1, 1))
    return max(0.0, low), min(1.0, high)
