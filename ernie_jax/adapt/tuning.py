"""Fine-tuning as a job for the driver: every kind of task, by every method."""

import bisect
import shlex
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ernie_jax.adapt import methods
from ernie_jax.adapt.batching import HEAD
from ernie_jax.adapt.epochs import Budget, Plan
from ernie_jax.adapt.inference import Engine
from ernie_jax.adapt.kinds.kind import Kind
from ernie_jax.adapt.labelled import LabelledData
from ernie_jax.adapt.metrics import Scores
from ernie_jax.adapt.prompts.virtual_tokens import VIRTUAL_TOKENS
from ernie_jax.adapt.setup import Setup
from ernie_jax.adapt.windows import Window
from ernie_jax.errors import UserError
from ernie_jax.io import files
from ernie_jax.model.parameters import Parameters
from ernie_jax.model.pretrained import Pretrained
from ernie_jax.train import mesh, warm_start
from ernie_jax.train.callbacks import Callback, Metrics, StepEvent
from ernie_jax.train.config import Run
from ernie_jax.train.driver import Job
from ernie_jax.train.hardware import Hardware
from ernie_jax.train.optimizer import learning_rate
from ernie_jax.train.step import State
from ernie_jax.train.storage.checkpoints import Items
from ernie_jax.train.storage.metrics_log import scored_lines
from ernie_jax.train.storage.run_folder import MANIFEST, RunFolder
from ernie_jax.train.trainer import Trainer

# For each method: the head it needs, a public model that has one, and a schedule that adds one.
_REQUIRED_HEADS = {
    "dpt": ("replaced-token", "google/electra-base-discriminator", "electra"),
    "prompt": ("masked-LM", "google-bert/bert-base-uncased", "masking"),
}


def tuning_folder(out: str | Path) -> RunFolder:
    folder = RunFolder(files.path_of(out))
    folder.require_writable()
    if folder.exists and "tuning" not in folder.manifest:
        raise UserError(f"{out} holds a pre-training run; choose another --out.")
    if folder.exists:
        methods.require_valid(folder.manifest["tuning"], folder.path / MANIFEST)
    return folder


def starting_model(base: Pretrained, kind: type[Kind]) -> Pretrained:
    """Returns the pre-trained weights that a method keeps. A task-specific head is always new."""
    model = base.with_only_head(kind.builds_on, HEAD)
    if kind.method in _REQUIRED_HEADS and not model.heads:
        head, public, schedule = _REQUIRED_HEADS[kind.method]
        name = shlex.quote(base.name)
        raise UserError(
            f"--method {kind.method} needs a {head} head, and {base.name} has none. Use a model "
            f"such as {public}, or add one to yours:\n  ernie-jax pretrain CORPUS --init {name} "
            f"--gin_file schedules/{schedule}.gin --out RUN"
        )
    return model


def plan_and_trainer(
    kind: Kind,
    windows: Sequence[Window],
    run: Run,
    epochs: int | None,
    hardware: Hardware,
    grid: mesh.AnyMesh,
) -> tuple[Plan, Trainer]:
    """Returns the plan of the batches, and a trainer for their shape."""
    parts = mesh.row_parts(grid)
    unit = parts * (run.layout.microbatches or 1)
    plan = kind.plan(
        windows, Budget(run.batch_size, run.seed, epochs, run.steps, hardware.platform, unit)
    )
    in_rows = replace(run, batch_size=plan.rows, seq_len=plan.length)
    trainer = Trainer(in_rows, [kind.head], hardware, grid, kind.loss_fn, kind.model, kind.trains)
    # The microbatch count is known only now, and a batch's arrays may differ in their rows.
    return plan.padded_to(parts * trainer.microbatches), trainer


class Tuning(Job, Callback):
    """A fine-tuning job, which is also the callback that scores each epoch and keeps the best.

    A checkpoint's `parameters` are the best so far. Until the last step, `latest` is the state.
    """

    def __init__(
        self, task: LabelledData, setup: Setup, epochs: int | None, prompt: np.ndarray | None = None
    ) -> None:
        """`prompt` is a soft prompt to start from."""
        self.task, self.run = task, setup.run
        run, kind, model = setup.run, task.kind, setup.model
        if run.tokens or run.passes or (run.steps and epochs):
            raise UserError("Give fine-tuning one budget: --epochs or TRAIN_STEPS.")
        new = kind.new_weights(model.parameters["encoder.tokens"], model.vocabulary, run.seed)
        self._model = model.with_weights(new if prompt is None else {VIRTUAL_TOKENS: prompt})
        self.train, self.dev = (kind.windows(e, setup.tokenizer) for e in (task.train, task.dev))
        self.plan, trainer = plan_and_trainer(
            kind, self.train, run, epochs, setup.hardware, setup.mesh
        )
        self.trainer, self._scored = trainer, set(self.plan.scored)
        self._initial_weights = warm_start.weights_for(
            self._model, trainer.model_def.shapes, trainer.heads, []
        )
        trainer.load_frozen(self._initial_weights)
        engine = Engine(trainer.model_def, run, setup.hardware, setup.mesh)
        self._predict = kind.predictor(engine, setup.tokenizer, setup.methods)
        # A copy, since the next step overwrites the weights that it is given.
        self._finished_copy = jax.jit(lambda weights: jax.tree.map(jnp.copy, kind.finish(weights)))

    @property
    def steps(self) -> int:
        return self.plan.steps

    def batch(self, step: int) -> tuple[Trainer, Any]:
        return self.trainer, self.plan.batch(step)

    def learning_rate(self, step: int) -> float:
        return learning_rate(self.run.optimizer, step, step, self.steps)

    def initial_state(self) -> State:
        state = self.trainer.fresh_state(self._initial_weights)
        self._best = self._finished_copy(state.parameters)
        return state

    def describe(self, step: int, values: Metrics, seconds: float) -> Metrics:
        return {"epoch": bisect.bisect_left(self.plan.ends, step) + 1}

    def to_checkpoint(self, step: int, state: State) -> Items:
        return self._items(step, self._best, state)

    def abstract_checkpoint(self, step: int) -> Items:
        return self._items(step, self.trainer.abstract.parameters, self.trainer.abstract)

    def from_checkpoint(self, items: Items) -> State:
        self._best = items["parameters"]
        return State(**items["latest"])

    def needs_state(self, step: int) -> bool:
        return step in self._scored

    def on_step(self, event: StepEvent) -> None:
        if event.state and event.step in self._scored:
            weights = self._finished_copy(event.state.parameters)
            event.metrics["eval"] = self._score(weights)
            if self._best_of([*event.scored, event.metrics]) is event.metrics:
                self._best = weights

    def finish(self, folder: RunFolder) -> Metrics:
        """Removes all checkpoints but the last, and returns the best epoch's last metrics."""
        for step in folder.steps()[:-1]:
            folder.remove_checkpoint(step)
        lines = scored_lines(files.read_bytes(folder.metrics), folder.metrics)
        if not lines or lines[-1]["step"] != self.plan.steps:
            raise folder.lost_scores()
        return self._best_of(lines)

    def definition(self) -> dict[str, Any]:
        """Describes the run as pre-training does, so that readers of runs can read it too."""
        run, head, plan = self.run, self.task.kind.head, self.plan
        name = self._model.tasks[self._model.default_task]
        return {
            "tuning": self.task.record() | {"first_epoch": plan.scored[0]},
            "steps": plan.steps,
            **run.definition(),
            "tasks": [name],
            "stages": [{name: plan.steps}],
            "objectives": {},
            "heads": {head.name: asdict(head)},
            "init": warm_start.definition(self._model, extending=False),
        }

    def _items(self, step: int, best: Parameters, state: State) -> Items:
        return {"parameters": best} | ({"latest": state._asdict()} if step < self.steps else {})

    def _score(self, weights: Parameters) -> Scores:
        predictions = self._predict(self.trainer.frozen | weights, self.task.dev, self.dev)
        return self.task.kind.score(self.task.dev, predictions)

    def _best_of(self, lines: list[Metrics]) -> Metrics:
        """Returns the best epoch's metrics. A tie goes to the later one, which trained longer."""
        return max(reversed(lines), key=lambda line: line["eval"][self.task.kind.metric])
