"""Held-out loss and accuracy for each objective, beside what guessing would score."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from ernie_jax.data.schema import UNSCORED, Batch, Head
from ernie_jax.model.parameters import Parameters

Report = dict[str, dict[str, float]]


class HeldOut(NamedTuple):
    """Fixed batches of one task, and the heads that are judged on them."""

    batches: Sequence[Batch]
    heads: Sequence[Head]


class Evaluator:
    def __init__(
        self, score: Callable[[Parameters, Batch], Mapping[str, Any]], sets: Sequence[HeldOut]
    ) -> None:
        """`score` gives each head's summed loss and its number of right answers."""
        self._score, self._sets = score, sets
        self._chance = {
            head.name: chance(head, batches) for batches, heads in sets for head in heads
        }

    def __call__(self, parameters: Parameters) -> Report:
        report = {}
        for batches, heads in self._sets:
            scores = jax.device_get([self._score(parameters, batch) for batch in batches])
            for head in heads:
                guessing = self._chance[head.name]
                if head.level == "replaced" and guessing["targets"]:
                    changed = sum(int(s[f"{head.name}.generator"][1]) for s in scores)
                    tokens = sum(int(batch.real.sum()) for batch in batches)
                    guessing = _guessing([np.array([tokens - changed, changed])], 2)
                if targets := guessing["targets"]:
                    loss, accuracy = (
                        np.sum([s[head.name] for s in scores], 0, float) / targets
                    ).tolist()
                    report[head.name] = {"loss": loss, "accuracy": accuracy, **guessing}
        return report


def chance(head: Head, batches: Sequence[Batch]) -> dict[str, float]:
    """The best scores on these targets without reading a word.

    The guesser knows how often each class occurs, and for sentence-level heads how many parts
    the example has, since the separators show that.
    """
    seen = [np.empty((0, 2), np.int64)]
    for batch in batches:
        labels = batch.targets[head.name].labels
        parts = _parts(batch, labels.shape[1]) if head.level == "sentence" else 0 * labels
        seen.append(np.stack([parts, labels], -1)[labels != UNSCORED])
    cells, counts = np.unique(np.concatenate(seen), axis=0, return_counts=True)
    groups = [counts[cells[:, 0] == parts] for parts in np.unique(cells[:, 0])]
    return _guessing(groups, head.classes)


def _guessing(groups: Sequence[np.ndarray], classes: int) -> dict[str, float]:
    """From how often each class occurs in each group that the guesser can tell apart."""
    total = int(sum(group.sum() for group in groups))
    return {
        "chance": float(sum(group.max() for group in groups) / max(total, 1)),
        "chance_loss": float(
            sum(_guessing_loss(g[g > 0], classes) for g in groups) / max(total, 1)
        ),
        "targets": total,
    }


def _guessing_loss(counts: np.ndarray, classes: int) -> float:
    """Each target is guessed from the others' frequencies, with Witten-Bell smoothing.

    Counting the target itself would flatter the guesser where classes outnumber targets.
    """
    chances = (counts - 1 + len(counts) / classes) / (counts.sum() - 1 + len(counts))
    return float(-counts @ np.log(chances))


def _parts(batch: Batch, slots: int) -> np.ndarray:
    parts = np.zeros((len(batch.segments), slots + 1), np.int64)
    np.maximum.at(parts, (np.arange(len(parts))[:, None], batch.segments), batch.sentence_ids + 1)
    return parts[:, 1:]
