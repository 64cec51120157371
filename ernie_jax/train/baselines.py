"""Trivial baselines: what a head would score without reading the text around its target."""

import math
from collections.abc import Sequence

import numpy as np

from ernie_jax.data.schema import UNSCORED, Batch, Head


class Baseline:
    """A baseline, fitted on training text since held-out text may have very few targets.

    It knows how often each class occurs. For a sentence-level head it also sees how many parts an
    example has, and for a vocabulary head the piece that is shown, which it may copy.
    """

    def __init__(self, head: Head, sample: Sequence[Batch]) -> None:
        self._head = head
        self._features, self._labels = _targets(head, sample)

    def score(self, batches: Sequence[Batch]) -> dict[str, float]:
        """Returns the baseline's accuracy and loss, or nothing if the batches have no targets."""
        features, labels = _targets(self._head, batches)
        if not len(labels):
            return {}
        guess = self._guess_tokens if self._head.predicts_tokens else self._guess_classes
        right, probabilities = guess(features, labels)
        loss = -np.log(probabilities).mean()
        return {"chance": float(right.mean()), "chance_loss": float(loss), "targets": len(labels)}

    def _guess_classes(self, parts: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, ...]:
        right, probabilities = np.empty((2, len(labels)))
        for count in np.unique(parts):
            seen, here = self._labels[self._features == count], parts == count
            frequencies = _frequencies(seen, self._head.classes)
            probabilities[here] = frequencies[labels[here]]
            right[here] = labels[here] == frequencies.argmax()
            if self._head.level == "sentence" and len(seen) > 1:
                # Its expected score, free of these few examples' luck. The class is chosen on one
                # half and judged on the other, or the luckiest of equal classes would win.
                right[here] = (seen[1::2] == np.bincount(seen[::2]).argmax()).mean()
        return right, probabilities

    def _guess_tokens(self, shown: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, ...]:
        """Uses Bayes's rule, given that a visible token was either kept or drawn at random."""
        classes, is_copy = self._head.classes, self._features == self._labels
        prior = _frequencies(self._labels, classes)
        mask = np.bincount(self._features[~is_copy], minlength=1).argmax()
        kept = (is_copy.sum() + 0.5) / ((self._features != mask).sum() + 1)
        odds = np.where(shown == mask, 0, classes * kept / (1 - kept))
        guesses = np.where(prior[shown] * (1 + odds) > prior.max(), shown, prior.argmax())
        probabilities = prior[labels] * (1 + odds * (labels == shown)) / (1 + odds * prior[shown])
        return guesses == labels, probabilities


def majority_baseline(counts: np.ndarray) -> dict[str, float]:
    """Scores always guessing the majority class, given the count of each class."""
    tokens = int(counts.sum())
    loss = -counts @ np.log((counts + 0.5) / (tokens + 1)) / tokens
    return {"chance": float(counts.max() / tokens), "chance_loss": float(loss), "targets": tokens}


def _frequencies(labels: np.ndarray, classes: int) -> np.ndarray:
    """Returns the classes' frequencies, with Witten-Bell smoothing."""
    counts = np.bincount(labels, minlength=classes)
    kinds = max(1, int(np.count_nonzero(counts)))
    return (counts + kinds / classes) / (len(labels) + kinds)


def _targets(head: Head, batches: Sequence[Batch]) -> np.ndarray:
    """Returns what the baseline sees of each target, and the target's label."""
    found = [np.empty((2, 0), np.int64)]
    for batch in batches:
        at, labels, _ = batch.targets[head.name]
        features = 0 * labels
        if head.level == "sentence":
            features = _parts(batch, labels.shape[1])
        elif at is not None:
            features = np.take_along_axis(batch.tokens, at, 1)
        found.append(np.stack([features, labels])[:, labels != UNSCORED])
    return np.concatenate(found, 1)


def _parts(batch: Batch, slots: int) -> np.ndarray:
    parts = np.zeros((len(batch.segments), slots + 1), np.int64)
    np.maximum.at(parts, (np.arange(len(parts))[:, None], batch.segments), batch.sentence_ids + 1)
    return parts[:, 1:]


def interval(accuracy: float, targets: float) -> tuple[float, float]:
    """Returns Wilson's 95% confidence interval for an accuracy."""
    extra = 1.96**2 / targets
    half = math.sqrt(extra * accuracy * (1 - accuracy) + extra**2 / 4)
    low, high = ((accuracy + extra / 2 + side * half) / (1 + extra) for side in (-1, 1))
    return max(0.0, low), min(1.0, high)
