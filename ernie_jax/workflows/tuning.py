"""Fine-tuning from its newest checkpoint to its end: when to score, save and stop."""

import bisect
import statistics
import time
from collections import deque
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp

from ernie_jax import files
from ernie_jax.adapt.epochs import Budget, Plan
from ernie_jax.adapt.inference import Engine
from ernie_jax.adapt.kinds.kind import Kind
from ernie_jax.adapt.labelled import Labelled
from ernie_jax.adapt.metrics import Scores
from ernie_jax.adapt.windows import Window
from ernie_jax.errors import UserError
from ernie_jax.model.parameters import Parameters
from ernie_jax.train import loop, mesh
from ernie_jax.train.checkpoints import read_item
from ernie_jax.train.config import Run
from ernie_jax.train.hardware import Hardware
from ernie_jax.train.keeper import Keeper, Line, resumed
from ernie_jax.train.metrics import scored_lines
from ernie_jax.train.optimizer import learning_rate
from ernie_jax.train.run_folder import RunFolder
from ernie_jax.train.step import Inputs, State
from ernie_jax.train.trainer import Trainer
from ernie_jax.workflows import inheritance
from ernie_jax.workflows.downstream import Downstream
from ernie_jax.workflows.terminal import Terminal, finish_time


def plan_and_trainer(
    kind: Kind,
    windows: Sequence[Window],
    run: Run,
    epochs: int | None,
    hardware: Hardware,
    grid: mesh.AnyMesh,
) -> tuple[Plan, Trainer]:
    """The batches, and the step that fits them."""
    parts = mesh.row_parts(grid)
    unit = parts * (run.layout.microbatches or 1)
    plan = kind.plan(
        windows, Budget(run.batch_size, run.seed, epochs, run.steps, hardware.platform, unit)
    )
    in_rows = replace(run, batch_size=plan.rows, seq_len=plan.length)
    trainer = Trainer(in_rows, [kind.head], hardware, grid, kind.goal, kind.model, kind.trains)
    # Only now are the microbatches known, and a batch may have parts with other counts of rows.
    return plan.in_multiples_of(parts * trainer.microbatches), trainer


class Tuning:
    """A checkpoint's `parameters` are the best so far, and its `latest` is the state to resume."""

    def __init__(self, task: Labelled, downstream: Downstream, epochs: int | None) -> None:
        self.task, self.run = task, downstream.run
        run, kind, hardware, grid = self.run, task.kind, downstream.hardware, downstream.mesh
        if run.tokens or run.passes or (run.steps and epochs):
            raise UserError("Give fine-tuning one budget: --epochs or TRAIN_STEPS.")
        self.train, self.dev = (kind.windows(e, downstream.cutter) for e in (task.train, task.dev))
        self.plan, trainer = plan_and_trainer(kind, self.train, run, epochs, hardware, grid)
        self.trainer = trainer
        self._given = inheritance.weights_for(
            downstream.start, trainer.blueprint.shapes, trainer.heads, []
        )
        self._frozen = trainer.frozen(self._given)
        engine = Engine(trainer.blueprint, run, hardware, grid)
        self._predict = kind.predictor(engine, downstream.cutter, downstream.methods)
        # A copy, since the next step overwrites the weights that it is given.
        self._usable = jax.jit(lambda weights: jax.tree.map(jnp.copy, kind.finish(weights)))

    def finish(self, folder: RunFolder, terminal: Terminal) -> Line:
        """Returns the last line of the best epoch."""
        if not self._is_finished(folder):
            abstract = self.trainer.abstract
            wanted = {"parameters": abstract.parameters, "latest": abstract._asdict()}
            with resumed(folder, self.run, wanted, terminal.say) as (keeper, done, items):
                if done:
                    terminal.say(f"Resuming after step {done:,}.")
                self._train(done, items or self._fresh_items(), keeper, terminal)
        for step in folder.steps()[:-1]:
            folder.remove_checkpoint(step)
        lines = scored_lines(files.read_bytes(folder.metrics), folder.metrics)
        if not lines or lines[-1]["step"] != self.plan.steps:
            raise UserError(
                f"{folder.metrics} has lost its scores. Restore it, or choose another --out."
            )
        return self._best_of(lines)

    def _is_finished(self, folder: RunFolder) -> bool:
        """Not if the last checkpoint is damaged: resuming then falls back, or says what to do."""
        with suppress(UserError):
            return bool(read_item(folder.checkpoint(self.plan.steps)))
        return False

    def _train(self, done: int, items: Any, keeper: Keeper, terminal: Terminal) -> None:
        assert keeper.log
        best, last, scored = items.pop("parameters"), self.plan.steps, set(self.plan.scored)
        seconds: deque[float] = deque(maxlen=21)
        state, steps = State(**items.pop("latest")), range(done + 1, last + 1)

        def pauses(step: int) -> bool:
            return keeper.needs_state(step) or step in scored

        with closing(loop.train(self.trainer.step, state, self._inputs, steps, pauses)) as run:
            for finished in run:
                step, now, line = finished.step, finished.state, self._line(finished)
                if now and step in scored:
                    weights = self._usable(now.parameters)
                    line["eval"] = self._score(weights)
                    best = weights if self._best_of([*keeper.log.scored, line]) is line else best
                    shown = (f"{name} {value:.4f}" for name, value in line["eval"].items())
                    caveat = " (training scores)" * self.task.trains_on_dev
                    terminal.say(f"Epoch {line['epoch']}{caveat}: {', '.join(shown)}")
                latest = {"latest": now._asdict()} if now and step < last else {}
                keeper.record(line, {"parameters": best, **latest}, step == last)
                seconds.append(finished.seconds)
                left = finish_time(statistics.median(seconds) * (last - step))
                detail = f"loss {line['loss']:.3f}" + f"  {left}" * (len(seconds) > 2)
                terminal.progress("Step", step, last, detail)

    def _fresh_items(self) -> dict[str, Any]:
        state = self.trainer.fresh_state(self._given)
        return {"parameters": self._usable(state.parameters), "latest": state._asdict()}

    def _score(self, weights: Parameters) -> Scores:
        predictions = self._predict(self._frozen | weights, self.task.dev, self.dev)
        return self.task.kind.score(self.task.dev, predictions)

    def _best_of(self, lines: list[Line]) -> Line:
        """The later of equals, which has had more training."""
        return max(reversed(lines), key=lambda line: line["eval"][self.task.kind.metric])

    def _inputs(self, step: int) -> Inputs:
        inputs = self.trainer.inputs(step, self.plan.batch(step), self._rate(step))
        return inputs._replace(frozen=self._frozen)

    def _rate(self, step: int) -> float:
        return learning_rate(self.run.optimizer, step, step, self.plan.steps)

    def _line(self, finished: loop.Finished) -> Line:
        parts = finished.losses
        return {
            "step": finished.step,
            "epoch": bisect.bisect_left(self.plan.ends, finished.step) + 1,
            **{name: finished.metrics[name] for name in ("loss", "tokens", "gradient_norm")},
            **({"losses": parts} if parts else {}),
            "learning_rate": self._rate(finished.step),
            "time": time.time(),
            "seconds": finished.seconds,
        }
