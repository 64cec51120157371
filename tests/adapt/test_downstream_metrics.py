"""Our metrics against their reference implementations, on seeded random predictions."""

import random

import numpy as np
import pytest
import scipy.stats
import seqeval.metrics
import sklearn.metrics
from torchmetrics.functional.text import squad

from ernie_jax.adapt import metrics

seeds = pytest.mark.parametrize("seed", range(8))


@seeds
def test_classification_is_scored_as_by_scikit_learn(seed):
    rng, labels = random.Random(seed), ["0", "1"] if seed % 2 else list("abcde")
    truth = rng.choices(labels[:4], k=50)
    guesses = [label if rng.random() < 0.5 else rng.choice(labels) for label in truth]
    macro = sklearn.metrics.f1_score(truth, guesses, average="macro")
    assert metrics.classes(truth, guesses, labels) == pytest.approx(
        {
            "accuracy": sklearn.metrics.accuracy_score(truth, guesses),
            "f1": sklearn.metrics.f1_score(truth, guesses, pos_label="1") if seed % 2 else macro,
            "macro_f1": macro,
            "matthews": sklearn.metrics.matthews_corrcoef(truth, guesses),
        }
    )


@seeds
def test_regression_is_scored_as_by_scipy(seed):
    rng = np.random.default_rng(seed)
    truth = rng.integers(0, 5, 40) / 2
    guesses = (truth + rng.normal(size=40)).round(1)
    assert metrics.correlations(truth, guesses) == pytest.approx(
        {
            "pearson": scipy.stats.pearsonr(truth, guesses)[0],
            "spearman": scipy.stats.spearmanr(truth, guesses)[0],
            "rmse": sklearn.metrics.root_mean_squared_error(truth, guesses),
        }
    )


def test_constant_predictions_score_zero():
    assert metrics.correlations([1, 2], [3, 3])["pearson"] == 0
    assert metrics.classes("ab", "aa", "ab")["matthews"] == 0
    assert metrics.tags([["O"]], [["O"]])["f1"] == 0


@seeds
def test_ranking_is_scored_as_by_scikit_learn(seed):
    """With one relevant candidate a query, its average precision is the reciprocal rank."""
    rng = np.random.default_rng(seed)
    relevant, scores = (
        np.eye(6, dtype=bool)[rng.integers(6, size=20)],
        rng.integers(5, size=(20, 6)),
    )
    order = rng.permutation(120)
    ours = metrics.reciprocal_rank(order // 6, relevant.ravel()[order], scores.ravel()[order])
    expected = sklearn.metrics.label_ranking_average_precision_score(relevant, scores)
    assert ours["mrr"] == pytest.approx(expected)


def test_ranking_takes_the_best_relevant_candidate_and_skips_queries_with_none():
    assert metrics.reciprocal_rank("aaaab", [0, 1, 0, 1, 0], [4, 3, 2, 1, 9]) == {"mrr": 0.5}


@seeds
def test_entities_are_scored_as_by_seqeval(seed):
    rng = random.Random(seed)
    tags = ["O"] * 4 + [f"{p}-{t}" for p in ("BIES" if seed % 2 else "BI") for t in ("x", "y-z")]
    truth = [rng.choices(tags, k=rng.randint(1, 12)) for _ in range(40)]
    guesses = [[tag if rng.random() < 0.8 else rng.choice(tags) for tag in row] for row in truth]
    ours = metrics.tags(truth, guesses)
    assert ours == pytest.approx(
        {name: getattr(seqeval.metrics, f"{name}_score")(truth, guesses) for name in ours}
    )


@seeds
def test_answers_are_scored_as_by_torchmetrics(seed):
    rng, words = random.Random(seed), "The a cat Cat, dog's (red) another 1,000 — café".split()

    def answer():
        return " ".join(rng.choices(words, k=rng.randint(0, 3)))

    truth = [[f"{answer()} cat" for _ in range(rng.randint(0, 3))] for _ in range(200)]
    guesses = [answer() for _ in truth]
    expected = squad(
        [{"id": n, "prediction_text": guess} for n, guess in enumerate(guesses)],
        [{"id": n, "answers": {"text": some or [""]}} for n, some in enumerate(truth)],
    )
    assert metrics.answers(truth, guesses) == pytest.approx(
        {name: float(score) / 100 for name, score in expected.items()}, abs=1e-5
    )


def test_chinese_answers_are_scored_by_character():
    assert metrics.answers([["北京市"], ["《茶》"]], ["北京", "茶"]) == {
        "exact_match": 0.5,
        "f1": 0.9,
    }


def test_cases_worked_by_hand():
    """Three true positives, two true negatives, one false positive and two false negatives."""
    scores = metrics.classes([*"11111000"], [*"11100100"], ["0", "1"])
    expected = {"accuracy": 5 / 8, "f1": 6 / 9, "macro_f1": (6 / 9 + 4 / 7) / 2}
    assert scores == pytest.approx(expected | {"matthews": 4 / 240**0.5})
    scores = metrics.correlations([1, 2, 3], [1, 4, 1])
    assert scores == pytest.approx({"pearson": 0, "spearman": 0, "rmse": (8 / 3) ** 0.5}, abs=1e-9)
    scores = metrics.correlations([1, 2, 3], [1, 2, 6])
    assert (scores["pearson"], scores["spearman"]) == pytest.approx((5 / 28**0.5, 1))
