"""`pretrain --minutes`, and the defaults that a run settles when it begins."""

import itertools
import shutil
from types import SimpleNamespace

import pytest

import ernie_jax
from ernie_jax import UserError
from ernie_jax.settings.arguments import PretrainArguments
from ernie_jax.settings.pretraining import ResolvedRun
from ernie_jax.train import recipe
from ernie_jax.train.hardware import Hardware
from ernie_jax.train.planning import timing
from ernie_jax.train.storage.run_folder import RunFolder
from ernie_jax.train.trainer import Trainer
from tests.texts import MODERN
from tests.train.test_run import metrics

TIMED = MODERN | {"TRAIN_STEPS": None, "Schedule.tasks": ["knowledge_masking"]}


@pytest.fixture
def slow_clock(monkeypatch):
    """For the code that times the step: each takes ten seconds, and nothing else takes any."""
    now, build = SimpleNamespace(seconds=0), Trainer.__init__

    def with_slow_step(trainer, *arguments):
        build(trainer, *arguments)
        real = trainer.step

        def step(*inputs):
            now.seconds += 10
            return real(*inputs)

        trainer.step, step.lower = step, real.lower

    clock = SimpleNamespace(monotonic=lambda: now.seconds, perf_counter=itertools.count().__next__)
    monkeypatch.setattr(Trainer, "__init__", with_slow_step)
    monkeypatch.setattr(timing, "time", clock)
    monkeypatch.setattr("ernie_jax.workflows.pretrain.time", clock)
    return now


def test_the_steps_fill_the_time_and_are_stored(corpus, tmp_path, slow_clock, monkeypatch):
    ernie_jax.pretrain(corpus, tmp_path, minutes=6, gin_bindings=TIMED)
    lines = metrics(tmp_path)
    assert 0.85 * 360 <= slow_clock.seconds <= 360
    assert len(lines) == RunFolder(tmp_path).manifest["steps"] > 20

    # Neither the clock nor today's rules have a say in a run that has begun.
    for name in ("steps_until", "flops_within"):
        monkeypatch.delattr(timing, name)
    monkeypatch.delattr(recipe, "muon_rate")
    shutil.rmtree(RunFolder(tmp_path).checkpoint(None))
    ernie_jax.pretrain(corpus, tmp_path, minutes=6, gin_bindings=TIMED)
    assert [line["loss"] for line in metrics(tmp_path)] == [line["loss"] for line in lines]
    for minutes in (7, None):
        with pytest.raises(UserError, match="another minutes"):
            ernie_jax.pretrain(corpus, tmp_path, minutes=minutes, gin_bindings=TIMED)


@pytest.mark.parametrize(
    ("minutes", "bindings", "message"),
    [
        (0, {}, "must be above 0"),
        (float("nan"), {}, "must be above 0"),
        (5, {"TRAIN_STEPS": 9}, "--minutes is the budget"),
        (0.2, {}, "leaves no time"),
    ],
)
def test_a_time_that_cannot_be_kept_begins_no_run(
    corpus, tmp_path, slow_clock, minutes, bindings, message
):
    with pytest.raises(UserError, match=message):
        ernie_jax.pretrain(corpus, tmp_path, minutes=minutes, gin_bindings=TIMED | bindings)
    assert not RunFolder(tmp_path).exists


def test_a_first_look_does_not_pass_for_the_full_run(corpus, modern):
    bindings = {name: value for name, value in MODERN.items() if name != "TRAIN_STEPS"}
    with pytest.raises(UserError, match="its own TRAIN_STEPS"):
        ernie_jax.pretrain(corpus, modern, gin_bindings=bindings)


def test_the_model_grows_with_the_budget_and_keeps_what_the_user_gives(corpus):
    def run(files=(), **bindings):
        request = PretrainArguments.parse(
            corpus, None, (), files, bindings | {"Run.use_seqio": False}
        )
        return ResolvedRun.new(request, Hardware("gpu", "NVIDIA H100", 1, 9.0)).curriculum.run

    small, medium, large = (run(TRAIN_TOKENS=tokens).encoder for tokens in (1e6, 1e9, 1e12))
    assert small.width < medium.width < large.width and small.block == large.block == "modern"
    own = run(TRAIN_TOKENS=1e12, LEARNING_RATE=0.5, **{"EncoderConfig.width": 64})
    assert (own.encoder.width, own.optimizer.learning_rate) == (64, 0.5)
    paper = run(["runs/paper.gin"])
    found = paper.encoder.block, paper.encoder.primed, paper.encoder.dropout, paper.optimizer.name
    assert found == ("ernie", False, 0.1, "adamw")
