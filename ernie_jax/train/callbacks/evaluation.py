"""Scoring a pre-training run on held-out text as it goes."""

from ernie_jax.train.callbacks import Callback, StepEvent
from ernie_jax.train.curriculum import Curriculum
from ernie_jax.train.evaluation import MORE_AT_THE_END, Evaluator, Report
from ernie_jax.train.step import State
from ernie_jax.train.trainer import Trainer

# Scoring at the end of a shorter stage would cost more than the stage did.
SHORTEST_SCORED_STAGE = 50


class Evaluation(Callback):
    """Adds `eval` to some steps' metrics, and `eval_before` to the first step's."""

    def __init__(self, curriculum: Curriculum, trainer: Trainer, trained_heads: set[str]) -> None:
        """The `trained_heads`, which do not start at random, are also scored before training."""
        self._curriculum, self._trainer, self._trained_heads = curriculum, trainer, trained_heads
        self._before: Report = {}

    def on_start(self, step: int, state: State) -> None:
        self._evaluate = Evaluator(self._curriculum, self._trainer, MORE_AT_THE_END)
        if not step and self._trained_heads:
            scores = self._evaluate(state.parameters, is_last=True)
            self._before = {name: scores[name] for name in scores if name in self._trained_heads}

    def needs_state(self, step: int) -> bool:
        stages, every = self._curriculum.stages, self._curriculum.run.eval_every
        ends_a_stage = step in stages.ends and stages.at(step).stage_steps >= SHORTEST_SCORED_STAGE
        return step % every == 0 or step == self._curriculum.steps or ends_a_stage

    def on_step(self, event: StepEvent) -> None:
        if event.state and self.needs_state(event.step):
            is_last = event.step == event.total_steps
            event.metrics["eval"] = self._evaluate(event.state.parameters, is_last)
        if event.step == 1 and self._before:
            event.metrics["eval_before"] = self._before
