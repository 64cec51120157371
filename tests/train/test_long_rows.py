"""A run that ends with a stage of longer rows."""

import shutil

import numpy as np
import pytest
import transformers

import ernie_jax
from ernie_jax import UserError
from ernie_jax.train.hardware import Hardware
from tests.data.test_stream import planned
from tests.texts import BRIEF, MODERN
from tests.train.test_run import metrics

LONG = {"Schedule.tasks": ["knowledge_masking"], "TRAIN_STEPS": 12, "CHECKPOINT_EVERY": 5}
LONG |= {"LONG_SEQ_LEN": 576, "Run.long_share": 0.25, "Run.long_batch_size": 8}


def test_the_last_stage_has_long_rows_and_resumes_bit_for_bit(corpus, tmp_path):
    run = tmp_path / "run"
    ernie_jax.pretrain(corpus, run, gin_bindings=MODERN | LONG)
    lines = metrics(run)
    assert [line["stage"] for line in lines] == [1] * 9 + [2] * 3
    assert [line["tokens"] > 8 * 512 for line in lines] == [False] * 9 + [True] * 3
    # From within the long stage, and from before it.
    for lost in ([12], [12, 10]):
        for step in lost:
            shutil.rmtree(run / "checkpoints" / str(step))
        ernie_jax.pretrain(corpus, run, gin_bindings=MODERN | LONG)
        assert [line["loss"] for line in metrics(run)] == [line["loss"] for line in lines]
    for change in ({"LONG_SEQ_LEN": 512}, {"LONG_SEQ_LEN": None}, {"Run.long_share": 0.5}):
        with pytest.raises(UserError, match="holds a run with another"):
            ernie_jax.pretrain(corpus, run, gin_bindings=MODERN | LONG | change)
    tokenizer = transformers.AutoTokenizer.from_pretrained(ernie_jax.export(run, tmp_path / "m"))
    assert tokenizer.model_max_length == 576


def test_by_default_a_long_batch_has_as_many_tokens_and_every_task(corpus):
    bindings = BRIEF | {"BATCH_SIZE": 64, "LONG_SEQ_LEN": 1024, "Schedule.tasks": None}
    plan = planned(corpus, bindings | {"TRAIN_STEPS": 200}, hardware=Hardware("cpu", "cpu", 1))
    assert [plan.batch(step).tokens.shape for step in (180, 181)] == [(64, 32), (2, 1024)]
    assert plan.stages.stages[-1].keys() == plan.tasks.keys() and plan.steps == 200
    assert plan.run.encoder.positions == 1024


@pytest.mark.mesh
def test_a_long_batch_is_not_smaller_than_the_mesh(corpus, tmp_path):
    bindings = MODERN | LONG | {"Run.long_batch_size": 4}
    with pytest.raises(UserError, match="Run.long_batch_size = 4 must be a multiple.*such as 8"):
        ernie_jax.pretrain(corpus, tmp_path / "run", gin_bindings=bindings)
    with pytest.raises(UserError, match="Run.long_batch_size = 4"):
        ernie_jax.plan(corpus, "h100-8", gin_bindings=bindings)


def test_plan_costs_the_long_stage(corpus):
    def plan(**bindings):
        return ernie_jax.plan(corpus, "v5e-1", gin_bindings=MODERN | LONG | bindings)

    both = plan(LONG_SEQ_LEN=1024)
    short, long = (plan(LONG_SEQ_LEN=None, SEQ_LEN=length) for length in (32, 1024))
    assert both["memory_bytes"] == long["memory_bytes"]
    assert long["memory_bytes"]["activations"] > 10 * short["memory_bytes"]["activations"]
    passes = [figures["passes"]["knowledge_masking"] for figures in (short, long, both)]
    assert passes[2] == pytest.approx(np.dot(passes[:2], [0.75, 0.25]), rel=0.02)
