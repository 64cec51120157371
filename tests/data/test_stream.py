"""Packing, and the batch as a function of the step."""

from collections import Counter

import jax
import numpy as np
import pytest

from ernie_jax.corpus.shard import Shard
from ernie_jax.corpus.store import Corpus
from ernie_jax.data import packing, stream
from ernie_jax.data.stream import Stream
from ernie_jax.settings.arguments import PretrainArguments
from ernie_jax.settings.pretraining import ResolvedRun, make_curriculum
from ernie_jax.tasks.catalog import PAPER_OBJECTIVES, task_named
from ernie_jax.train.config import Run
from ernie_jax.train.hardware import Hardware


def curriculum(corpus, **settings):
    settings = {"steps": 200, "batch_size": 8, "seq_len": 64, "use_seqio": False} | settings
    return make_curriculum(Corpus(corpus.folder), Run(**settings))


def planned(corpus, bindings, files=(), hardware=None):
    """As `pretrain` would train it, with every default."""
    request = PretrainArguments.parse(corpus, None, (), files, bindings)
    return ResolvedRun.new(request, hardware or Hardware.find()).curriculum


def same(a, b):
    return jax.tree.all(jax.tree.map(np.array_equal, a, b))


def test_a_batch_depends_only_on_its_step(corpus, monkeypatch):
    monkeypatch.setattr(stream, "OPEN_SHARDS", 2)
    whole = curriculum(corpus, batch_size=32)
    expected = {step: whole.batch(step) for step in range(1, 201)}
    for step in np.random.default_rng(0).permutation(200)[:25].tolist():
        hosts = [
            curriculum(corpus, batch_size=32).batch(step + 1, r) for r in np.split(np.arange(32), 4)
        ]
        assert same(jax.tree.map(lambda *x: np.concatenate(x), *hosts), expected[step + 1])
    assert not same(curriculum(corpus, batch_size=32, seed=1).batch(1), expected[1])
    assert len({batch.tokens.tobytes() for batch in expected.values()}) == 200


def test_seeking_opens_only_one_window(corpus, monkeypatch):
    opened, real = [], Shard.open
    monkeypatch.setattr(stream, "OPEN_SHARDS", 2)
    monkeypatch.setattr(Shard, "open", lambda *a: opened.append(a) or real(*a))
    batch = curriculum(corpus, steps=10**12, batch_size=1).batch(10**12 - 7)
    assert batch.segments.any() and len(opened) <= 2 < len(corpus.shards["train"])


def test_a_host_opens_only_its_share_of_the_shards(many_shards, monkeypatch):
    corpus = many_shards
    opened, real = set(), Shard.open
    monkeypatch.setattr(Shard, "open", lambda *a: opened.add(a) or real(*a))
    plan = curriculum(corpus, batch_size=128, seq_len=16)
    for step in range(1, 6):
        plan.batch(step, np.arange(64, 72))
    assert len(opened) <= 3 < len(corpus.shards["train"]) / 4


def test_the_default_schedule_fills_rows_of_512(corpus):
    plan = curriculum(corpus, seq_len=512)
    assert np.mean([plan.batch(step).segments > 0 for step in range(1, 201)]) >= 0.98


@pytest.mark.parametrize("length", [16, 33, 128])
@pytest.mark.parametrize("name", [cls.name for cls in PAPER_OBJECTIVES])
def test_rows_are_well_formed(corpus, name, length):
    special = corpus.vocabulary.special
    block, _ = Stream(task_named(name), corpus, length, 0).rows(np.arange(100))
    for tokens, positions, segments in zip(
        block.tokens, block.positions, block.segments, strict=True
    ):
        assert segments[0] == 1 and (tokens[segments == 0] == special["pad"]).all()
        for segment in range(1, segments.max() + 1):
            mine = np.flatnonzero(segments == segment)
            assert positions[mine].tolist() == (mine - mine[0]).tolist() == list(range(len(mine)))
            assert len(mine) > 2 and tokens[mine[[0, -1]]].tolist() == [
                special["cls"],
                special["sep"],
            ]


def text_of(rows, corpus):
    tokens = np.concatenate([block.tokens.ravel() for block, _ in rows])
    return Counter(tokens[np.isin(tokens, corpus.vocabulary.ordinary)].tolist())


def test_a_pass_covers_the_text_and_evaluation_uses_it_exactly_once(corpus):
    shards = [info.open() for info in corpus.shards["train"]]
    expected = Counter(np.concatenate([s.tokens[: s.sentences[-1]] for s in shards]).tolist())
    passages = Stream(task_named("capitalization"), corpus, 512, 0)
    assert text_of(passages.one_pass(7), corpus) == expected
    one_pass = text_of([passages.rows(np.arange(passages.rows_per_pass))], corpus)
    assert (expected - one_pass).total() < 0.005 * expected.total()
    # Each shard's pass is rounded up to whole rows.
    assert (one_pass - expected).total() < 0.005 * expected.total() + 512 * len(shards)


@pytest.mark.parametrize("seed", range(5))
def test_fitting_places_every_example_and_wastes_little(seed):
    lengths = np.random.default_rng(seed).gamma(5, 12, 5000).astype(np.int64).clip(5, 512)
    by_length, stock = np.argsort(lengths), np.bincount(lengths, minlength=513)
    order, rows = packing.exact_fit(by_length, stock, 64)
    assert sorted(order) == list(range(5000))
    assert np.add.reduceat(lengths[order], rows[:-1]).max() <= 512
    assert lengths.sum() / (512 * (len(rows) - 1)) > 0.995
