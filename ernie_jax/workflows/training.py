"""A run from its newest checkpoint to its end: when to score, save, end a stage and stop."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

from ernie_jax.train import hosts, loop, mesh
from ernie_jax.train.evaluation import Evaluator, Report
from ernie_jax.train.keeper import Line, resumed
from ernie_jax.train.optimizer import learning_rate
from ernie_jax.train.plateau import has_converged
from ernie_jax.train.pretraining import Pretrainer
from ernie_jax.train.profiler import Profiler
from ernie_jax.train.run_folder import RunFolder
from ernie_jax.train.step import Inputs, State
from ernie_jax.workflows.curriculum import Curriculum
from ernie_jax.workflows.held_out import MORE_AT_THE_END, held_out_sets
from ernie_jax.workflows.run_display import RunDisplay

# Scoring at the end of a shorter stage would cost more than the stage did.
_SHORTEST_SCORED_STAGE = 50


class Training:
    def __init__(
        self,
        curriculum: Curriculum,
        trainers: Sequence[Pretrainer],
        folder: RunFolder,
        display: RunDisplay,
    ) -> None:
        """There is a trainer for each length of row. The first also scores."""
        self._curriculum, self._trainer, self._run = curriculum, trainers[0], curriculum.run
        self._trainers = {trainer.run.seq_len: trainer for trainer in trainers}
        self._rows = {t: mesh.local_rows(t.mesh, t.run.batch_size) for t in trainers}
        self._folder, self._display = folder, display
        self._profiler = Profiler(
            self._run.profile_steps if hosts.is_first() else (), folder.tensorboard
        )
        self._before: Report = {}

    def finish(self, fresh_state: Callable[[], State], trained_heads: set[str]) -> Line:
        """Returns the last step's line. The `trained_heads` are also scored before the first."""
        curriculum, trainer, display = self._curriculum, self._trainer, self._display
        with ExitStack() as stack:
            self._keeper, done, items = stack.enter_context(
                resumed(self._folder, self._run, trainer.abstract._asdict(), display.say)
            )
            log = self._keeper.log
            line, cuts = hosts.share(log and (log.last, self._folder.cuts()))[0]
            curriculum.stages = replace(curriculum.stages, cuts=tuple(cuts))
            display.starting(done)
            if done == curriculum.steps:
                return dict(line)

            state = State(**items) if items else fresh_state()
            held_out = held_out_sets(curriculum, trainer.microbatches, MORE_AT_THE_END)
            self._evaluate = Evaluator(trainer.score, held_out)
            if not done and trained_heads:
                scores = self._evaluate(state.parameters, is_last=True)
                self._before = {name: scores[name] for name in scores if name in trained_heads}
                display.scores("before training", self._before)
            stack.enter_context(closing(self._profiler)).after(done)
            while done < curriculum.steps:
                state, line = self._train(state, done)
                done = line["step"]
            return dict(line)

    def _train(self, state: State, done: int) -> tuple[State, Line]:
        """To the end, or to where a stage ends early: the batches built ahead are then wrong."""
        stages, steps = self._curriculum.stages, range(done + 1, self._curriculum.steps + 1)
        with closing(loop.train(self._step, state, self._inputs, steps, self._pauses)) as run:
            for finished in run:
                line = self._record(finished)
                if self._curriculum.stages is not stages:
                    break
        assert finished.state
        return finished.state, line

    def _record(self, finished: loop.Finished) -> Line:
        step, state, line = finished.step, finished.state, self._line(finished)
        self._profiler.after(step)
        if state and self._scores(step):
            line["eval"] = self._evaluate(state.parameters, step == self._curriculum.steps)
        if step == 1 and self._before:
            line["eval_before"] = self._before
        self._display.step(line)
        if "eval" in line and self._run.schedule.patience:
            self._judge(line)
        self._keeper.record(line, state and state._asdict(), step == self._curriculum.steps)
        return line

    def _judge(self, line: Line) -> None:
        """The first host decides, and stores the decision before anything follows from it."""
        stages, step, log = self._curriculum.stages, line["step"], self._keeper.log
        if step in stages.ends:
            return
        verdict = log and has_converged(
            self._run.schedule, stages, self._curriculum.earlier, [*log.scored, line]
        )
        if hosts.share(verdict)[0]:
            self._curriculum.stages = stages = replace(stages, cuts=(*stages.cuts, step))
            if hosts.is_first():
                self._folder.store_cuts(stages.cuts)
            self._display.say(
                f"Stage {line['stage']} has stopped improving; it ends at step {step:,}."
            )

    def _scores(self, step: int) -> bool:
        stages = self._curriculum.stages
        ends_a_stage = step in stages.ends and stages.at(step).stage_steps >= _SHORTEST_SCORED_STAGE
        return step % self._run.eval_every == 0 or step == self._curriculum.steps or ends_a_stage

    def _pauses(self, step: int) -> bool:
        return (
            self._keeper.needs_state(step) or self._scores(step) or self._profiler.needs_pause(step)
        )

    def _step(self, state: State, inputs: Inputs) -> Any:
        return self._trainers[inputs.batch.tokens.shape[1]].step(state, inputs)

    def _inputs(self, step: int) -> Inputs:
        trainer = self._trainers[self._curriculum.run_at(step).seq_len]
        batch = self._curriculum.batch(step, self._rows[trainer])
        return trainer.inputs(step, batch, self._rate(step))

    def _rate(self, step: int) -> float:
        stages = self._curriculum.stages
        turn = stages.at(step)
        return learning_rate(
            self._run.optimizer, turn.planned_step, turn.stage_steps, stages.planned
        )

    def _line(self, finished: loop.Finished) -> Line:
        curriculum, values = self._curriculum, finished.metrics
        turn, peak = curriculum.stages.at(finished.step), self._trainer.hardware.peak_flops
        targets = {head: values[f"targets.heads.{head.name}"] for head in curriculum.heads}
        flops = curriculum.flops(values["tokens"], values["attended"], targets)
        # A part of a head, such as its generator, has a loss under a longer name.
        losses, names = finished.losses, turn.task.split("+")
        return {
            "step": finished.step,
            "stage": turn.stage,
            "task": turn.task,
            "loss": values["loss"],
            "losses": {key: losses[key] for n in names for key in losses if key.split(".")[0] == n},
            "tokens": values["tokens"],
            "learning_rate": self._rate(finished.step),
            "gradient_norm": values["gradient_norm"],
            "time": time.time(),
            "seconds": finished.seconds,
            "tokens_per_second": values["tokens"] / finished.seconds,
            "mfu": peak and flops / finished.seconds / peak,
            "input_wait": min(1.0, finished.waited / finished.seconds),
        }
