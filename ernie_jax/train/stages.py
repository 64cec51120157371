"""The stage controller: which task each step trains."""

import bisect
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ernie_jax.data.interleave import interleave

Steps = dict[str, int]  # By task, in order of arrival.
_NEW_SHARE = 5  # To 1 for each earlier task.


def sequential(budgets: Steps) -> list[Steps]:
    """Plans one stage for each task."""
    return [{task: steps} for task, steps in budgets.items()]


def multitask(budgets: Steps) -> list[Steps]:
    """Plans one stage with every task."""
    return [dict(budgets)]


def continual(budgets: Steps) -> list[Steps]:
    """Plans a stage for each new task, in which every earlier task gets a share of its budget."""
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
    """Divides exactly `total` steps by share, with at least one for each task if possible.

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


class ScheduledStep(NamedTuple):
    stage: int  # Counted from 1.
    task: str
    task_steps: int  # The steps that this task has had before.
    stage_steps: int  # The steps of this stage so far, with this one.
    planned_step: int  # Its number if no stage had ended early.


@dataclass(frozen=True)
class Stages:
    stages: tuple[Steps, ...]  # As planned.
    cuts: tuple[int, ...] = ()  # The steps after which a stage ended early.

    @classmethod
    def plan(cls, strategy: str, budgets: Steps) -> "Stages":
        return cls._of(STRATEGIES[strategy](budgets))

    @classmethod
    def early_arrivals(cls, budgets: Steps, share: float) -> "Stages":
        """Adds all tasks within that share of the steps, and gives the last stage all the rest."""
        stages = continual({task: math.ceil(share * steps) for task, steps in budgets.items()})
        stages[-1] = {t: n - sum(s.get(t, 0) for s in stages[:-1]) for t, n in budgets.items()}
        return cls._of(stages)

    @classmethod
    def _of(cls, stages: Sequence[Steps]) -> "Stages":
        busy = ({task: steps for task, steps in stage.items() if steps} for stage in stages)
        return cls(tuple(filter(None, busy)))

    def expanded(self, groups: Mapping[str, Mapping[str, float]]) -> "Stages":
        """Shares each entry's steps among the tasks of its group, by their rates."""
        stages: list[Steps] = [{} for _ in self.stages]
        for stage, entries in zip(stages, self.stages, strict=True):
            for entry, steps in entries.items():
                for task, own in apportion(steps, groups[entry], {}).items():
                    stage[task] = stage.get(task, 0) + own
        return self._of(stages)

    def followed_by(self, steps: int) -> "Stages":
        """Adds one more stage, in the proportions of the last."""
        return self._of([*self.stages, apportion(steps, self.stages[-1], {})])

    @classmethod
    def extension(cls, tasks: Sequence[str], known: int, total: int) -> "Stages":
        """Plans a stage for each task after the first `known`, like the paper's last stage."""
        stages: list[Steps] = []
        for task, steps in apportion(total, dict.fromkeys(tasks[known:], 1), {}).items():
            shares = {task: _NEW_SHARE, **dict.fromkeys(tasks[: tasks.index(task)], 1)}
            stages += cls.plan("multitask", apportion(steps, shares, {})).stages
        return cls(tuple(stages))

    @property
    def planned(self) -> int:
        return sum(sum(stage.values()) for stage in self.stages)

    @cached_property
    def ends(self) -> list[int]:
        """Each stage's last step."""
        ends = [0]
        for stage in self.stages:
            ends.append(
                min([ends[-1] + sum(stage.values()), *(c for c in self.cuts if c > ends[-1])])
            )
        return ends[1:]

    def steps_until(self, step: int) -> Counter[str]:
        """Counts each task's steps among the first `step`, in the same time for any step."""
        steps: Counter[str] = Counter()
        for stage, start, end in zip(self.stages, [0, *self.ends], self.ends, strict=False):
            steps.update(interleave(stage, max(0, min(step, end) - start)))
        return steps

    def at(self, step: int) -> ScheduledStep:
        """Returns the stage and the task of `step`, which is counted from 1."""
        before = self.steps_until(step - 1)
        (task,) = self.steps_until(step) - before
        starts = [0, *self.ends]
        stage = bisect.bisect_left(starts, step)
        taken, earlier = step - starts[stage - 1], Stages(self.stages[: stage - 1]).planned
        return ScheduledStep(stage, task, before[task], taken, earlier + taken)
