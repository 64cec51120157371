"""The sampled softmax, against the whole one."""

from functools import partial

import jax
import numpy as np
import pytest
from scipy.special import logsumexp

from ernie_jax.model.config import EncoderConfig
from ernie_jax.model.heads.vocabulary import VocabularyHead
from ernie_jax.model.parameters import ModelDef, initialize
from ernie_jax.model.sampling import draw_candidates

COUNTS = 1e6 / np.arange(1, 1001) ** 1.2
KEYS = np.random.default_rng(0).integers(2**32, size=2000, dtype=np.uint32)


def test_each_piece_counts_once_on_average():
    drawn = jax.vmap(partial(draw_candidates, COUNTS, 200))(KEYS)
    weights = np.exp(-drawn.log_inclusion)
    totals = np.bincount(np.ravel(drawn.pieces), weights.ravel(), len(COUNTS)) / len(KEYS)
    assert totals[:5] == pytest.approx(1)  # The commonest are in every draw, once.
    assert totals == pytest.approx(1, abs=0.25) and totals.mean() == pytest.approx(1, abs=0.01)


def test_the_loss_is_near_the_whole_softmaxs():
    config = EncoderConfig(width=16, heads=1, vocab_size=len(COUNTS))
    model_def, rng = ModelDef(partial(VocabularyHead, config)), np.random.default_rng(0)
    bias = np.pad(np.log(COUNTS), (0, config.padded_vocab_size - len(COUNTS))).astype(np.float32)
    head = model_def.bind(initialize(model_def.shapes, 0, 0.3, {"bias": bias}))
    states = jax.numpy.array(rng.standard_normal((1, 50, 16)))
    table = jax.numpy.array(0.2 * rng.standard_normal((config.padded_vocab_size, 16)))
    labels = np.array([[-1, *rng.choice(len(COUNTS), 49, p=COUNTS / COUNTS.sum())]])

    def sampled(key):
        return head.sampled_loss(states, table, labels, draw_candidates(COUNTS, 200, key))

    logits = np.array(head(states, table))[0, 1:]
    whole = (logsumexp(logits, -1) - logits[np.arange(49), labels[0, 1:]]).sum()
    assert jax.vmap(sampled)(KEYS[:100]).mean() == pytest.approx(whole, rel=0.003)
