"""The best trivial guess and the interval, against sums worked by hand and scipy."""

import numpy as np
import pytest
from scipy.stats import binomtest

from ernie_jax.data.schema import Batch, Head, Targets
from ernie_jax.train.baselines import Baseline, interval, majority_baseline
from tests.train.test_run import metrics

MASK, PIECES = 4, 100


def row_of(tokens, labels, segments=None, sentence_ids=None):
    tokens, labels = np.array([tokens]), np.array([labels])
    segments = 1 + 0 * tokens if segments is None else np.array([segments])
    sentence_ids = 0 * tokens if sentence_ids is None else np.array([sentence_ids])
    targets = {"head": Targets(np.indices(labels.shape)[1], labels)}
    return [Batch(tokens, 0 * tokens, sentence_ids, segments, None, None, targets)]


@pytest.mark.parametrize("masked", [0.8, 1.0])
def test_guessing_a_piece_includes_copying_the_one_shown(masked):
    """Piece 5 is a twentieth of the text, and all that a guess by frequency gets right."""
    rng, prior = np.random.default_rng(0), np.r_[[0] * 5, 0.05, [0.95 / 94] * 94]
    other = (1 - masked) / 2

    def text(count=100_000):
        hidden, fate = rng.choice(PIECES, count, p=prior), rng.random(count)
        shown = np.where(fate < masked + other, hidden, rng.integers(5, PIECES, count))
        return row_of(np.where(fate < masked, MASK, shown), hidden)

    score = Baseline(Head("head", "vocabulary", PIECES), text()).score(text())
    # The joint distribution of what is shown and what is hidden.
    joint = prior[5:] * np.vstack([np.full(95, masked), other * (np.eye(95) + 1 / 95)])
    joint = joint[joint.any(1)]
    assert score["chance"] == pytest.approx(joint.max(1).sum(), abs=0.005)
    entropy = -(joint * np.log(joint / joint.sum(1, keepdims=True))).sum()
    assert score["chance_loss"] == pytest.approx(entropy, abs=0.02)


def examples(parts, labels):
    """Of a token for each part."""
    segments = np.repeat(1 + np.arange(len(parts)), parts)
    return row_of(segments, labels, segments, np.concatenate([np.arange(n) for n in parts]))


def test_a_sentence_tasks_guess_knows_the_parts_and_is_not_read_off_a_few_examples():
    rng = np.random.default_rng(0)
    parts = rng.integers(1, 3, 8000)
    labels = np.where(parts == 1, 0, rng.integers(1, 3, 8000))
    baseline = Baseline(Head("head", "sentence", 3), examples(parts, labels))
    for held_out in ([1, 1], [2, 2], [1, 2]):
        score = baseline.score(examples([2, 2], held_out))
        expected = {"chance": 0.5, "chance_loss": np.log(2), "targets": 2}
        assert score == pytest.approx(expected, abs=0.04)
    assert baseline.score(examples([1, 2], [0, 1]))["chance"] == pytest.approx(0.75, abs=0.02)
    assert baseline.score(examples([1], [-1])) == {}


def test_a_token_tasks_guess_is_the_commonest_class_of_the_training_text():
    baseline = Baseline(Head("head", "token", 2), row_of([9] * 1000, [1] * 900 + [0] * 100))
    loss = -(3 * np.log(0.1) + np.log(0.9)) / 4
    expected = {"chance": 0.25, "chance_loss": loss, "targets": 4}
    assert baseline.score(row_of([9] * 5, [0, 0, -1, 0, 1])) == pytest.approx(expected, abs=0.01)
    assert majority_baseline(np.array([900, 100]))["chance"] == 0.9


@pytest.mark.parametrize(("right", "count"), [(0, 1), (2, 2), (1, 3), (40, 100), (9990, 10_000)])
def test_the_interval_is_wilsons(right, count):
    expected = binomtest(right, count).proportion_ci(0.95, "wilson")
    assert interval(right / count, count) == pytest.approx(tuple(expected), abs=1e-4)


def test_a_runs_scores_come_with_both(modern):
    scores = metrics(modern)[-1]["eval"]
    for score in scores.values():
        right = round(score["accuracy"] * score["targets"])
        expected = binomtest(right, score["targets"]).proportion_ci(0.95, "wilson")
        assert (score["accuracy_low"], score["accuracy_high"]) == pytest.approx(expected, abs=1e-4)
    assert scores["sentence_distance"]["chance"] == pytest.approx(1 / 3, abs=0.03)
