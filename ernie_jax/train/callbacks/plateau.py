"""Ending a stage when its held-out loss has stopped falling."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ernie_jax.train import hosts
from ernie_jax.train.callbacks import Callback, StepEvent
from ernie_jax.train.config import Schedule
from ernie_jax.train.curriculum import Curriculum
from ernie_jax.train.stages import Stages
from ernie_jax.train.storage.run_folder import RunFolder


class EndStageOnPlateau(Callback):
    """Ends a stage early. The first host decides, and stores that before it takes effect."""

    def __init__(
        self, curriculum: Curriculum, folder: RunFolder, say: Callable[[str], None]
    ) -> None:
        self._curriculum, self._folder, self._say = curriculum, folder, say

    def on_step(self, event: StepEvent) -> None:
        curriculum, step = self._curriculum, event.step
        schedule, stages = curriculum.run.schedule, curriculum.stages
        if not schedule.patience or "eval" not in event.metrics or step in stages.ends:
            return
        scored = [*event.scored, event.metrics]
        if hosts.from_first(lambda: has_converged(schedule, stages, curriculum.earlier, scored)):
            curriculum.stages = replace(stages, cuts=(*stages.cuts, step))
            if hosts.is_first():
                self._folder.store_cuts(curriculum.stages.cuts)
            stage = event.metrics["stage"]
            self._say(f"Stage {stage} has stopped improving; it ends at step {step:,}.")


def has_converged(
    schedule: Schedule, stages: Stages, earlier: Sequence[str], scored: Sequence[Mapping[str, Any]]
) -> bool:
    """Whether the stage has stopped improving, given the metrics of every scored step so far."""
    stage = scored[-1]["stage"]
    # What has been decided stands, even if rounding on another mesh would now say otherwise.
    if schedule.patience is None or scored[-1]["step"] <= max(stages.cuts, default=0):
        return False
    lists = [earlier, *stages.stages[:stage]]
    *known, now = ({name for task in tasks for name in task.split("+")} for tasks in lists)
    watched = sorted(now.difference(*known) or now)
    best, waited = float("inf"), 0
    for scores in (line["eval"] for line in scored if line["stage"] == stage):
        if losses := [scores[name]["loss"] for name in watched if name in scores]:
            improved = sum(losses) < best * (1 - schedule.least_gain)
            best, waited = (sum(losses), 0) if improved else (best, waited + 1)
    return waited >= schedule.patience
