"""The standard metrics of downstream tasks. A metric that is undefined counts as 0."""

import re
import string
import warnings
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from functools import partial

import numpy as np

from ernie_jax.io.text import HAN

Scores = dict[str, float]

_POSITIVE = {"1", "1.0", "true", "yes", "positive", "pos"}
_PUNCTUATION = re.compile(f"[{re.escape(string.punctuation)}，。、：；！？（）《》【】「」『』]")
_ARTICLES = re.compile(r"\b(a|an|the)\b")
_TOKEN = re.compile(f"[{HAN}]|[^\\s{HAN}]+")


def classes(truth: Sequence[str], predictions: Sequence[str], labels: Sequence[str]) -> Scores:
    """Scores a classifier. `f1` is the positive label's in a binary task, else `macro_f1`."""
    from sklearn.metrics import accuracy_score, f1_score, matthews_corrcoef  # Slow to import.

    pair = list(truth), list(predictions)
    positive = [label for label in labels if label.casefold() in _POSITIVE and len(labels) == 2]
    # scikit-learn warns about a dev set with a single class, or with few rows per class.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        f1 = partial(f1_score, *pair, average="macro", zero_division=0)
        return {
            "accuracy": float(accuracy_score(*pair)),
            "f1": float(f1(labels=positive[:1] or None)),
            "macro_f1": float(f1()),
            "matthews": float(matthews_corrcoef(*pair)),
        }


def correlations(truth: Sequence[float], predictions: Sequence[float]) -> Scores:
    from scipy import stats  # Slow to import.

    is_defined = np.ptp(truth) and np.ptp(predictions)
    with warnings.catch_warnings(action="ignore", category=stats.NearConstantInputWarning):
        return {
            "pearson": float(stats.pearsonr(truth, predictions)[0]) if is_defined else 0.0,
            "spearman": float(stats.spearmanr(truth, predictions)[0]) if is_defined else 0.0,
            "rmse": float(np.sqrt(np.mean(np.subtract(truth, predictions) ** 2))),
        }


def reciprocal_rank(
    queries: Sequence[Hashable], relevant: Sequence[bool], scores: Sequence[float]
) -> Scores:
    """Returns the MRR of queries with a relevant candidate. It loses ties, so order cannot help."""
    best: dict[Hashable, float] = {}
    candidates = list(zip(queries, relevant, scores, strict=True))
    for query, is_relevant, score in candidates:
        if is_relevant:
            best[query] = max(score, best.get(query, score))
    above = Counter(q for q, hit, score in candidates if not hit and score >= best.get(q, np.inf))
    return {"mrr": _ratio(sum(1 / (1 + above[query]) for query in best), len(best))}


def tags(truth: Sequence[Sequence[str]], predictions: Sequence[Sequence[str]]) -> Scores:
    """Scores entities, which must match in span and type. `accuracy` is per word."""
    true, predicted = (
        {(n, entity) for n, sentence in enumerate(side) for entity in entities(sentence)}
        for side in (truth, predictions)
    )
    correct = len(true & predicted)
    same = [
        a == b for pair in zip(truth, predictions, strict=True) for a, b in zip(*pair, strict=True)
    ]
    return matches(correct, len(predicted), len(true)) | {"accuracy": _ratio(sum(same), len(same))}


def matches(correct: int, predicted: int, true: int) -> Scores:
    return {
        "f1": _f1(correct, predicted, true),
        "precision": _ratio(correct, predicted),
        "recall": _ratio(correct, true),
    }


def split_tag(tag: str) -> tuple[str, str]:
    """Returns a tag's prefix (B, I, E or S) and entity type, or two empty strings for no entity."""
    if tag in ("B", "I"):
        return tag, "entity"
    if not tag[2:] or tag[1] not in "-_" or tag[0] not in "BIESLUM":
        return "", ""
    return {"L": "E", "U": "S", "M": "I"}.get(tag[0], tag[0]), tag[2:]


def entities(sentence: Sequence[str]) -> Iterator[tuple[str, int, int]]:
    """Yields each entity's type, start and end. As in CoNLL's scorer, a stray I starts one."""
    open_type, start = "", 0
    for index, (prefix, type) in enumerate(map(split_tag, [*sentence, "O"])):
        if open_type and (type != open_type or prefix in "BS"):
            yield open_type, start, index
            open_type = ""
        if type and not open_type:
            open_type, start = type, index
        if open_type and prefix in "ES":
            yield open_type, start, index + 1
            open_type = ""


def answers(truth: Sequence[Sequence[str]], predictions: Sequence[str]) -> Scores:
    """Scores as SQuAD does, against the closest reference. Chinese is compared by character."""
    exact = overlap = 0.0
    for texts, words in zip(truth, map(_answer_tokens, predictions), strict=True):
        references = [tokens for tokens in map(_answer_tokens, texts) if tokens] or [[]]
        exact += words in references
        overlap += max(
            _f1((Counter(words) & Counter(tokens)).total(), len(words), len(tokens)) if tokens
            else not words
            for tokens in references
        )  # fmt: skip
    return {"exact_match": exact / len(truth), "f1": overlap / len(truth)}


def answer_sets(
    truth: Sequence[Sequence[Sequence[str]]], predictions: Sequence[Sequence[str]]
) -> Scores:
    """Scores as Quoref does: each prediction is matched to at most one answer, in any form."""
    from scipy.optimize import linear_sum_assignment

    totals = dict.fromkeys(("exact_match", "f1"), 0.0)
    for references, guesses in zip(truth, predictions, strict=True):
        pairs = [[answers([forms], [g]) for g in guesses or [""]] for forms in references or [[]]]
        for name in totals:
            table = np.array([[pair[name] for pair in row] for row in pairs])
            share = table[linear_sum_assignment(table, maximize=True)].sum() / max(table.shape)
            totals[name] += float(share if name == "f1" else share == 1)
    return {name: total / len(truth) for name, total in totals.items()}


def _answer_tokens(answer: str) -> list[str]:
    return _TOKEN.findall(_ARTICLES.sub(" ", _PUNCTUATION.sub("", answer.lower())))


def _f1(correct: int, predicted: int, true: int) -> float:
    return _ratio(2 * correct, predicted + true)


def _ratio(part: float, whole: float) -> float:
    return part / whole if whole else 0.0
