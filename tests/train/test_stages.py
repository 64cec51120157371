import random
from collections import Counter

import pytest

import ernie_jax
from ernie_jax import UserError
from ernie_jax.settings import gin_config
from ernie_jax.settings.pretraining import make_curriculum
from ernie_jax.train.config import Optimizer, Schedule
from ernie_jax.train.optimizer import learning_rate
from ernie_jax.train.stages import STRATEGIES, Stages, apportion
from tests import texts
from tests.data.test_stream import curriculum

TABLE_7 = {
    "sequential": [[50, 0, 0, 0], [0, 50, 0, 0], [0, 0, 50, 0], [0, 0, 0, 50]],
    "multitask": [[50], [50], [50], [50]],
    "continual": [[20, 10, 10, 10], [0, 30, 10, 10], [0, 0, 40, 10], [0, 0, 0, 50]],
}


@pytest.mark.parametrize("strategy", TABLE_7)
def test_the_papers_table_7(corpus, strategy):
    run = gin_config.load([f"schedules/table7_{strategy}.gin", "runs/without_tensorflow.gin"]).run
    plan = make_curriculum(corpus, run)
    table = [[stage.get(task, 0) / 1000 for stage in plan.stages.stages] for task in plan.tasks]
    assert table == TABLE_7[strategy]


@pytest.mark.parametrize("seed", range(30))
def test_every_step_has_one_task_and_budgets_are_exact(seed):
    rng = random.Random(seed)
    shares = {name: rng.uniform(0.1, 5) for name in "abcdefg"[: rng.randint(1, 7)]}
    total = rng.choice([1, 3, 7, rng.randint(8, 400)])
    budgets = apportion(total, shares, {})
    assert sum(budgets.values()) == total and len(+Counter(budgets)) == min(total, len(shares))
    stages = Stages.plan(rng.choice(list(STRATEGIES)), budgets)
    had, in_stage = Counter(), Counter()
    for step in range(1, total + 1):
        turn = stages.at(step)
        in_stage[turn.stage] += 1
        assert (turn.task_steps, turn.stage_steps) == (had[turn.task], in_stage[turn.stage])
        assert turn.task in stages.stages[turn.stage - 1]
        had[turn.task] += 1
    assert had == +Counter(budgets)


def test_turns_are_spread_evenly():
    stages = Stages.plan("multitask", {"a": 600, "b": 300, "c": 100})
    for start in range(1, 1001, 50):
        window = Counter(stages.at(step).task for step in range(start, start + 50))
        assert window == pytest.approx({"a": 30, "b": 15, "c": 5}, abs=1)


def test_the_default_adds_seven_objectives_one_by_one_and_caps_repeats(corpus):
    plan = curriculum(corpus, steps=5000, schedule=Schedule(repeat_cap=1.2))
    known = [{o for task in stage for o in task.split("+")} for stage in plan.stages.stages]
    assert [len(objectives) for objectives in known] == [1, 2, 3, 4, 5, 6, 7]
    assert max(map(plan.passes, plan.tasks)) <= 1.2 * 5000 / plan.steps_per_pass
    assert apportion(100, {"a": 1, "b": 1, "c": 2}, {"a": 4}) == {"a": 4, "b": 32, "c": 64}


def test_budgets(corpus):
    tokens = corpus.counts["train"]["tokens"]
    assert curriculum(corpus, steps=None, tokens=5120).steps == 10
    assert curriculum(corpus, steps=None, passes=2).steps == -(-2 * tokens // 512)
    assert curriculum(corpus, steps=None).steps == -(-10 * tokens // 512)


def test_only_the_default_leaves_objectives_out(tmp_path):
    source = texts.write_json_lines(tmp_path / "a.jsonl", texts.chinese(40))
    chinese = ernie_jax.prepare(source, tmp_path / "out")
    plan = curriculum(chinese)
    assert list(plan.task_set.left_out) == ["capitalization"] and len(plan.heads) == 6
    with pytest.raises(UserError, match="cannot feed capitalization"):
        curriculum(chinese, schedule=Schedule(tasks=["knowledge_masking", "capitalization"]))


def test_learning_rates():
    paper = Optimizer(1.0, "paper", 4000)
    assert [learning_rate(paper, 9, t, 10**6) for t in (1000, 4000, 16000)] == [0.25, 1, 0.5]
    ours = [learning_rate(Optimizer(1.0), step, 1, 100) for step in range(1, 101)]
    assert ours[5] == max(ours) == 1 and ours[5:] == sorted(ours[5:], reverse=True)
    assert 0 < ours[-1] < 0.02 and learning_rate(Optimizer(1.0), 1, 1, 1) == 1
