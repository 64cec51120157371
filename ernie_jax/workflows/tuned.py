"""Making a tuned folder: what it starts from, what it records, and what the user is told."""

import shlex
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from ernie_jax import files, folders
from ernie_jax.adapt.kinds.kind import Kind
from ernie_jax.adapt.labelled import Labelled
from ernie_jax.adapt.metrics import Scores
from ernie_jax.adapt.prompts.spare import SPARE
from ernie_jax.adapt.prompts.stored import StoredPrompt
from ernie_jax.adapt.windows import Window, count_truncated
from ernie_jax.errors import UserError
from ernie_jax.train.run_folder import RunFolder
from ernie_jax.workflows import soundness
from ernie_jax.workflows.advice import advising
from ernie_jax.workflows.downstream import Downstream
from ernie_jax.workflows.export import load_trained
from ernie_jax.workflows.start import Start
from ernie_jax.workflows.terminal import Terminal
from ernie_jax.workflows.tuning import Tuning

# The head without which a method cannot work, a public model with it, and a schedule that adds it.
_NEEDS = {
    "dpt": ("replaced-token", "google/electra-base-discriminator", "electra"),
    "prompt": ("masked-LM", "google-bert/bert-base-uncased", "masking"),
}


def tuning_folder(out: str | Path) -> RunFolder:
    folder = RunFolder(files.path_of(out))
    folder.require_room()
    if folder.has_begun and "tuning" not in folder.manifest:
        raise UserError(f"{out} holds a pre-training run; choose another --out.")
    if folder.has_begun:
        soundness.require_method(folder)
    return folder


def head_start(base: Start, kind: type[Kind]) -> Start:
    """The weights that a method keeps. A head of its own is always new."""
    start = base.keeping(kind.builds_on)
    if kind.method in _NEEDS and not start.model.heads:
        head, public, schedule = _NEEDS[kind.method]
        name = shlex.quote(base.name)
        raise UserError(
            f"--method {kind.method} needs a {head} head, and {base.name} has none. Use a model "
            f"such as {public}, or add one to yours:\n  ernie-jax pretrain CORPUS --init {name} "
            f"--gin_file schedules/{schedule}.gin --out RUN"
        )
    return start


def tune(
    task: Labelled,
    base: Start,
    downstream: Downstream,
    folder: RunFolder,
    epochs: int | None,
    terminal: Terminal,
    prompt: np.ndarray | None = None,
) -> Scores:
    """Trains in `folder`, or resumes there."""
    kind, model = task.kind, downstream.start.model
    new = kind.new_weights(
        model.parameters["encoder.tokens"], model.vocabulary, downstream.run.seed
    )
    downstream.start = start = downstream.start.adding(new if prompt is None else {SPARE: prompt})
    tuning = Tuning(task, downstream, epochs)
    with folders.locked(folder.path), advising(tuning.trainer):
        folder.begin(_definition(tuning, start), model.vocabulary, downstream.config)
        terminal.say(f"Fine-tuning {base.name}")
        terminal.table(_summary(tuning, downstream))
        try:
            best = tuning.finish(folder, terminal)
        finally:
            terminal.clear()
        if kind.method == "prompt":
            tuned, _ = load_trained(folder)
            stored = tuned.parameters[SPARE], base.address, base.checksum, dict(tuned.tuning)
            StoredPrompt(*stored).write(folder.path)
        caveat = {"training_scores": True} if task.trains_on_dev else {}
        files.write_json(folder.path / "eval.json", best["eval"] | caveat)
    metric = "training " * task.trains_on_dev + kind.metric
    terminal.say(f"Kept epoch {best['epoch']}, the best by {metric}, in {folder.path}.")
    return dict(best["eval"])


def _definition(tuning: Tuning, start: Start) -> dict[str, Any]:
    """In the form of a pre-training run's, so that whatever reads a run reads a tuned model."""
    run, head, plan = tuning.run, tuning.task.kind.head, tuning.plan
    name = start.model.tasks[start.model.default_task]
    return {
        "tuning": tuning.task.record() | {"first_epoch": plan.scored[0]},
        "steps": plan.steps,
        **run.definition(),
        "tasks": [name],
        "stages": [{name: plan.steps}],
        "objectives": {},
        "heads": {head.name: asdict(head)},
        "init": start.definition(extending=False),
    }


def _summary(tuning: Tuning, downstream: Downstream) -> list[tuple[str, str]]:
    task, run, plan, trainer = tuning.task, tuning.run, tuning.plan, tuning.trainer
    rows = [
        ("kind", f"{task.kind.name}, judged by {task.kind.metric}"),
        ("method", task.kind.method),
        ("columns", f"{' and '.join(task.fields.texts)} -> {task.fields.label}"),
    ]
    if labels := getattr(task.kind, "labels", None):
        rows.append(("labels", _listed(labels)))
    if task.respelt:
        rows.append(("read", _listed([f"{old} as {new}" for old, new in task.respelt.items()])))
    if names := getattr(task.kind, "names", None):
        advice = " (words work better than numbers: give --name LABEL=WORD)"
        rows.append(("named", _listed(names) + advice * all(map(str.isdecimal, names))))
    if task.skipped:
        rows.append(("skipped", f"{task.skipped:,} row(s) with no text"))
    if task.left_out:
        rows.append(("left out", f"{task.left_out:,} training row(s) that the dev file has too"))
    if task.trains_on_dev:
        rows.append(("scores", "training scores, since the dev file holds the training rows"))
    per_step = len(tuning.train) / plan.ends[0]
    return [
        *rows,
        ("train", _counts(tuning.train, run.seq_len)),
        ("dev", _counts(tuning.dev, run.seq_len)),
        (
            "budget",
            f"{len(plan.ends)} epoch(s), {plan.steps:,} steps"
            + f" of about {per_step:.0f}" * (not run.steps)
            + f", learning rate {run.optimizer.learning_rate:g}",
        ),
        (
            "hardware",
            f"{downstream.hardware.devices} x {downstream.hardware.kind}, "
            f"{trainer.backend.dtype}, {trainer.kernel.name} attention",
        ),
    ]


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:20]) + f", ... ({len(names):,})" * (len(names) > 20)


def _counts(windows: Sequence[Window], length: int) -> str:
    examples = windows[-1].example + 1
    truncated = count_truncated(windows)
    spread = f" in {len(windows):,} windows" * (len(windows) > examples)
    return f"{examples:,} examples{spread}, {truncated:,} truncated to fit SEQ_LEN = {length}"
