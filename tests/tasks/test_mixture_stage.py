"""A user's seqio mixture as a stage of the schedule."""

import sys
from dataclasses import replace
from pathlib import Path

import pytest

from ernie_jax import UserError
from ernie_jax.settings import gin_config
from ernie_jax.settings.pretraining import make_curriculum
from ernie_jax.tasks.registry import seqio
from ernie_jax.train.config import Schedule

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "corpus").symlink_to(corpus.folder)
    (tmp_path / "reviews.tsv").write_text("".join(f"Review {n}.\t{n % 2}\n" for n in range(200)))
    sys.modules.pop("reviews", None)
    files = [EXAMPLES / "reviews.gin", EXAMPLES / "sentences_mixture.gin"]
    yield gin_config.load(files, {"BATCH_SIZE": 2, "SEQ_LEN": 32, "TRAIN_STEPS": 164}).run
    seqio.TaskRegistry.remove("reviews")
    seqio.MixtureRegistry.remove("sentences")
    del sys.modules["reviews"], sys.modules["sentences_mixture"]


def test_its_tasks_share_the_stage_by_their_rates(run, corpus, cased_corpus):
    curriculum = make_curriculum(corpus, run)
    first, second = curriculum.stages.stages
    assert first == {"knowledge_masking": 82}
    assert second == {"sentence_distance": 61, "knowledge_masking": 21}
    labels = (curriculum.batch(step).targets["sentence_distance"].labels for step in range(79, 91))
    scored = [(some >= 0).any() for some in labels]
    assert not any(scored[:4]) and sum(scored) == 6
    registered = seqio.MixtureRegistry.get("ernie.stage_2")
    assert {task.name: registered.get_rate(task) for task in registered.tasks} == {
        f"ernie.{name}": steps for name, steps in second.items()
    }
    with pytest.raises(UserError, match="give pretrain that too"):
        make_curriculum(cased_corpus, run)


def test_a_mixture_of_plain_tasks(run, corpus):
    seqio.MixtureRegistry.add("opinions", [("reviews", 1)])
    curriculum = make_curriculum(corpus, replace(run, schedule=Schedule(tasks=["opinions"])))
    seqio.MixtureRegistry.remove("opinions")
    assert curriculum.stages.stages == ({"reviews": 164},)
    assert set(curriculum.batch(1).targets["reviews"].labels.ravel()) - {-1} <= {0, 1}
    assert (curriculum.batch(1).targets["reviews"].labels >= 0).any()
