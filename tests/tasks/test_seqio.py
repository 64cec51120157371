from collections import Counter

import numpy as np
import pytest

from ernie_jax.tasks import registry
from tests.data.test_stream import curriculum, same

seqio = registry.seqio
LENGTH = {"inputs": 64}


def examples(provider, **options):
    rows = provider.get_dataset(LENGTH, **options).as_numpy_iterator()
    return [tuple(row["inputs"].tolist()) for row in rows]


@pytest.fixture
def task(corpus):
    (name,) = registry.register(corpus.folder, ["sentence_distance+knowledge_masking"], "test")
    return seqio.get_mixture_or_task(name)


def test_the_seven_objectives_are_tasks(corpus):
    names = registry.register(corpus, prefix="seven")
    assert len(names) == 7
    for name in names:
        row = next(seqio.TaskRegistry.get(name).get_dataset(LENGTH, seed=0).as_numpy_iterator())
        assert row[name.removeprefix("seven.")].max() >= 0 and len(row["inputs"]) <= 64


def test_seqio_serves_the_examples_that_the_trainer_gets(task):
    packed = list(task.stream(64, 3).rows(np.arange(100)).examples())
    rows = task.get_dataset(LENGTH, seed=3).take(len(packed)).as_numpy_iterator()
    for row, example in zip(rows, packed, strict=True):
        assert row["inputs"].tolist() == example.tokens.tolist()
        assert row["sentence_ids"].tolist() == example.sentence_ids.tolist()
        assert row["knowledge_masking"].tolist() == example.labels["knowledge_masking"].tolist()
        assert row["sentence_distance"].tolist() == [example.labels["sentence_distance"]]
    assert task.output_features["inputs"].vocabulary.decode(row["inputs"]).startswith("[CLS]")


def test_splits_seeds_shards_and_epochs(task):
    held = examples(task, split="validation", seed=1)
    assert held == examples(task, split="validation", seed=1)
    assert held != examples(task, split="validation", seed=2)
    shards = [seqio.ShardInfo(index, 3) for index in range(3)]
    parts = [examples(task, split="validation", seed=1, shard_info=shard) for shard in shards]
    assert sorted(sum(parts, [])) == sorted(held)
    twice = examples(task, split="validation", seed=1, num_epochs=2)
    assert twice[: len(held)] == held != twice[len(held) :]
    assert len(examples(task, split="train", seed=1)) > 5 * len(held)


def test_stages_are_mixtures_and_seqio_changes_no_batch(corpus):
    through, without = curriculum(corpus, use_seqio=True), curriculum(corpus)
    assert all(same(through.batch(step), without.batch(step)) for step in range(1, 201, 7))
    mixture = seqio.MixtureRegistry.get("ernie.stage_7")
    rates = sorted(mixture.get_rate(task) for task in mixture.tasks)
    assert rates == sorted(through.stages.stages[6].values())
    rows = mixture.get_dataset(LENGTH, seed=0).take(400).as_numpy_iterator()
    seen = Counter(name for row in rows for name in through.objectives if row[name].max() >= 0)
    assert {"knowledge_masking", "sentence_distance", "ir_relevance"} <= set(seen)
