"""The usual measures of downstream tasks, from 0 to 1. One that is undefined counts as 0."""

import re
import string
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from ernie_jax.io.text import HAN

Scores = dict[str, float]

_POSITIVE = {"1", "1.0", "true", "yes", "positive", "pos"}
_PUNCTUATION = re.compile(f"[{re.escape(string.punctuation)}，。、：；！？（）《》【】「」『』]")
_ARTICLES = re.compile(r"\b(a|an|the)\b")
_UNITS = re.compile(f"[{HAN}]|[^\\s{HAN}]+")


def classes(truth: Sequence[str], guesses: Sequence[str], labels: Sequence[str]) -> Scores:
    """`f1` is that of the positive label if there are two and one is such, else `macro_f1`."""
    true, guessed, total = Counter(truth), Counter(guesses), len(truth)
    right = Counter(label for label, guess in zip(truth, guesses, strict=True) if label == guess)
    f1 = {label: _f1(right[label], guessed[label], true[label]) for label in true | guessed}
    macro = sum(f1.values()) / len(f1)
    positive = [label for label in labels if label.casefold() in _POSITIVE and len(labels) == 2]
    covariance = right.total() * total - sum(true[label] * guessed[label] for label in true)
    spreads = [total**2 - sum(n * n for n in counts.values()) for counts in (true, guessed)]
    return {
        "accuracy": right.total() / total,
        "f1": f1.get(positive[0], 0.0) if positive else macro,
        "macro_f1": macro,
        "matthews": _ratio(covariance, (spreads[0] * spreads[1]) ** 0.5),
    }


def correlations(truth: Sequence[float], guesses: Sequence[float]) -> Scores:
    return {
        "pearson": _pearson(np.array(truth), np.array(guesses)),
        "spearman": _pearson(_ranks(truth), _ranks(guesses)),
        "rmse": float(np.sqrt(np.mean(np.subtract(truth, guesses) ** 2))),
    }


def reciprocal_rank(
    queries: Sequence[Hashable], relevant: Sequence[bool], scores: Sequence[float]
) -> Scores:
    """Over the queries with a relevant candidate. A tie counts against it, so order cannot help."""
    best: dict[Hashable, float] = {}
    candidates = list(zip(queries, relevant, scores, strict=True))
    for query, is_relevant, score in candidates:
        if is_relevant:
            best[query] = max(score, best.get(query, score))
    above = Counter(q for q, good, score in candidates if not good and score >= best.get(q, np.inf))
    return {"mrr": _ratio(sum(1 / (1 + above[query]) for query in best), len(best))}


def tags(truth: Sequence[Sequence[str]], guesses: Sequence[Sequence[str]]) -> Scores:
    """An entity is right only with its very bounds and type. `accuracy` is by word."""
    true, guessed = (
        {(n, entity) for n, sentence in enumerate(side) for entity in entities(sentence)}
        for side in (truth, guesses)
    )
    right = len(true & guessed)
    same = [a == b for pair in zip(truth, guesses, strict=True) for a, b in zip(*pair, strict=True)]
    return matches(right, len(guessed), len(true)) | {"accuracy": _ratio(sum(same), len(same))}


def matches(right: int, guessed: int, true: int) -> Scores:
    return {
        "f1": _f1(right, guessed, true),
        "precision": _ratio(right, guessed),
        "recall": _ratio(right, true),
    }


def split_tag(tag: str) -> tuple[str, str]:
    """A tag's place in its entity (B, I, E or S) and its type. Outside one, both are empty."""
    if tag in ("B", "I"):
        return tag, "entity"
    if not tag[2:] or tag[1] not in "-_" or tag[0] not in "BIESLUM":
        return "", ""
    return {"L": "E", "U": "S", "M": "I"}.get(tag[0], tag[0]), tag[2:]


def entities(sentence: Sequence[str]) -> Iterator[tuple[str, int, int]]:
    """Each one's type, first word and end. As in CoNLL's scorer, a stray I begins an entity."""
    open_type, start = "", 0
    for at, (place, type) in enumerate(map(split_tag, [*sentence, "O"])):
        if open_type and (type != open_type or place in "BS"):
            yield open_type, start, at
            open_type = ""
        if type and not open_type:
            open_type, start = type, at
        if open_type and place in "ES":
            yield open_type, start, at + 1
            open_type = ""


def answers(truth: Sequence[Sequence[str]], guesses: Sequence[str]) -> Scores:
    """As SQuAD scores them, against the nearest right answer. Chinese counts by character."""
    exact = overlap = 0.0
    for accepted, guess in zip(truth, map(_units, guesses), strict=True):
        right = [units for units in map(_units, accepted) if units] or [[]]
        exact += guess in right
        overlap += max(
            _f1((Counter(guess) & Counter(units)).total(), len(guess), len(units)) if units
            else not guess
            for units in right
        )  # fmt: skip
    return {"exact_match": exact / len(truth), "f1": overlap / len(truth)}


def answer_sets(
    truth: Sequence[Sequence[Sequence[str]]], guesses: Sequence[Sequence[str]]
) -> Scores:
    """As in Quoref: each guess is paired with at most one answer, in any of its forms."""
    from scipy.optimize import linear_sum_assignment

    totals = dict.fromkeys(("exact_match", "f1"), 0.0)
    for wanted, guessed in zip(truth, guesses, strict=True):
        pairs = [[answers([forms], [g]) for g in guessed or [""]] for forms in wanted or [[]]]
        for name in totals:
            table = np.array([[pair[name] for pair in row] for row in pairs])
            share = table[linear_sum_assignment(table, maximize=True)].sum() / max(table.shape)
            totals[name] += float(share if name == "f1" else share == 1)
    return {name: total / len(truth) for name, total in totals.items()}


def _units(answer: str) -> list[str]:
    return _UNITS.findall(_ARTICLES.sub(" ", _PUNCTUATION.sub("", answer.lower())))


def _f1(right: int, guessed: int, true: int) -> float:
    return _ratio(2 * right, guessed + true)


def _pearson(a: np.ndarray, b: np.ndarray) -> float:
    return float(np.corrcoef(a, b)[0, 1]) if np.ptp(a) and np.ptp(b) else 0.0


def _ranks(values: Sequence[float]) -> np.ndarray:
    """Equal values share the mean of their ranks."""
    _, groups, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - counts / 2)[groups]


def _ratio(part: float, whole: float) -> float:
    return part / whole if whole else 0.0
