"""The stage controller: which task each step trains."""

import bisect
import itertools
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

Steps = dict[str, int]  # By task, in order of arrival.


def sequential(budgets: Steps) -> list[Steps]:
    """One task a stage."""
    return [{task: steps} for task, steps in budgets.items()]


def multitask(budgets: Steps) -> list[Steps]:
    """One stage with every task."""
    return [dict(budgets)]


def continual(budgets: Steps) -> list[Steps]:
    """A new task each stage. Every earlier one keeps a share of its budget for that stage."""
    stages: list[Steps] = [{} for _ in budgets]
    for first, (task, steps) in enumerate(budgets.items()):
        later = stages[first + 1 :]
        share = steps // max(5, len(budgets) + 1)
        stages[first][task] = steps - share * len(later)
        for stage in later:
            stage[task] = share
    return stages


STRATEGIES: dict[str, Callable[[Steps], list[Steps]]] = {
    "continual": continual,
    "multitask": multitask,
    "sequential": sequential,
}


def apportion(total: int, shares: Mapping[str, float], caps: Mapping[str, int]) -> Steps:
    """Exactly `total` steps by share, one at least for each task while they last.

    What a capped task cannot take goes to the others.
    """
    steps = {task: int(rank < total) for rank, task in enumerate(shares)}
    while left := total - sum(steps.values()):
        open_ = [task for task in shares if steps[task] < caps.get(task, total)] or list(shares)
        weight = sum(shares[task] for task in open_)
        gains = {task: int(left * shares[task] / weight) for task in open_}
        if not any(gains.values()):
            gains = {min(open_, key=lambda task: steps[task] / shares[task]): 1}
        for task, gain in gains.items():
            room = caps.get(task, total) - steps[task]
            steps[task] += min(gain, room) if room > 0 else gain
    return steps


class Turn(NamedTuple):
    stage: int  # Counted from 1.
    task: str
    task_steps: int  # The steps that this task has had before.
    stage_steps: int  # The steps of this stage so far, with this one.


@dataclass(frozen=True)
class Stages:
    stages: tuple[Steps, ...]

    @classmethod
    def plan(cls, strategy: str, budgets: Steps) -> "Stages":
        stages = ({t: n for t, n in stage.items() if n} for stage in STRATEGIES[strategy](budgets))
        return cls(tuple(stage for stage in stages if stage))

    @property
    def ends(self) -> list[int]:
        """Each stage's last step."""
        return list(itertools.accumulate(sum(stage.values()) for stage in self.stages))

    def steps_until(self, step: int) -> Counter[str]:
        """Each task's share of the first `step` steps. It takes the same time for any step."""
        steps: Counter[str] = Counter()
        for stage in self.stages:
            taken = min(step, sum(stage.values()))
            steps.update(_interleave(stage, taken))
            step -= taken
        return steps

    def at(self, step: int) -> Turn:
        """What `step` trains, counted from 1."""
        before = self.steps_until(step - 1)
        (task,) = self.steps_until(step) - before
        starts = [0, *self.ends]
        stage = bisect.bisect_left(starts, step)
        return Turn(stage, task, before[task], step - starts[stage - 1])


def _interleave(stage: Steps, taken: int) -> Steps:
    """Each task's share of a stage's first `taken` steps, with its turns spread evenly.

    The first task takes its turns as a line is drawn on pixels; the rest share what is left.
    """
    turns, total = {}, sum(stage.values())
    for task, steps in stage.items():
        turns[task] = (taken * steps + total // 2) // total
        taken, total = taken - turns[task], total - steps
    return turns
