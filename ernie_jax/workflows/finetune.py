"""`finetune`: a pre-trained encoder and labelled files to a tuned model."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ernie_jax import files, folders
from ernie_jax.adapt.labelled import Labelled
from ernie_jax.adapt.metrics import Scores
from ernie_jax.adapt.windows import Window, count_truncated
from ernie_jax.errors import UserError
from ernie_jax.train.run_folder import MANIFEST, RunFolder
from ernie_jax.workflows import settings
from ernie_jax.workflows.advice import advising
from ernie_jax.workflows.downstream import Downstream, names_of
from ernie_jax.workflows.start import Start
from ernie_jax.workflows.terminal import Terminal
from ernie_jax.workflows.tuning import Tuning


def finetune(
    model: str | Path,
    train: str | Path,
    dev: str | Path,
    out: str | Path,
    *,
    epochs: int | None = None,
    kind: str | None = None,
    text_field: str | Sequence[str] = (),
    label_field: str | None = None,
    encoding: str = "utf-8",
    gin_files: settings.GinFiles = (),
    gin_bindings: settings.Bindings = (),
    quiet: bool = False,
) -> Scores:
    """Tunes `model` in the folder `out`, or resumes there, and keeps the best epoch by `dev`.

    `model` is a run, a model's folder or a Hugging Face name. Returns that epoch's dev metrics.
    """
    folder, terminal = RunFolder(files.path_of(out)), Terminal(quiet)
    if not (folder.path / MANIFEST).exists():
        folders.require_empty(folder.path)
    elif "tuning" not in folder.manifest:
        raise UserError(f"{out} holds a pre-training run; choose another --out.")
    task = Labelled.read(train, dev, kind, names_of(text_field), label_field, encoding)
    start = Start.open(model)
    # The head is always new, even where the model was tuned before.
    weights = {n: w for n, w in start.model.parameters.items() if not n.startswith("heads.")}
    start = replace(start, model=replace(start.model, parameters=weights, tuning={}))
    downstream = Downstream(start, gin_files, gin_bindings)
    tuning = Tuning(task, downstream, epochs)
    with folders.locked(folder.path), advising(tuning.trainer):
        folder.begin(_definition(tuning, start), start.model.vocabulary, downstream.config)
        terminal.say(f"Fine-tuning {model}")
        terminal.table(_summary(tuning, downstream))
        try:
            best = tuning.finish(folder, terminal)
        finally:
            terminal.clear()
        files.write_json(folder.path / "eval.json", best["eval"])
    terminal.say(f"Kept epoch {best['epoch']}, the best by {task.kind.metric}, in {out}.")
    return dict(best["eval"])


def _definition(tuning: Tuning, start: Start) -> dict[str, Any]:
    """In the form of a pre-training run's, so that whatever reads a run reads a tuned model."""
    run, head, epochs = tuning.run, tuning.task.kind.head, tuning.epochs
    name = start.model.tasks[start.model.default_task]
    return {
        "tuning": tuning.task.record() | {"first_epoch": epochs.ends[0]},
        "steps": epochs.steps,
        "batch_size": run.batch_size,
        "seq_len": run.seq_len,
        "seed": run.seed,
        "encoder": asdict(run.encoder),
        "optimizer": asdict(run.optimizer),
        "tasks": [name],
        "stages": [{name: epochs.steps}],
        "objectives": {},
        "heads": {head.name: asdict(head)},
        "init": start.definition(extending=False),
    }


def _summary(tuning: Tuning, downstream: Downstream) -> list[tuple[str, str]]:
    task, run, epochs, trainer = tuning.task, tuning.run, tuning.epochs, tuning.trainer
    rows = [
        ("kind", f"{task.kind.name}, judged by {task.kind.metric}"),
        ("columns", f"{' and '.join(task.fields.texts)} -> {task.fields.label}"),
    ]
    if labels := getattr(task.kind, "labels", None):
        rows.append(
            ("labels", ", ".join(labels[:20]) + f", ... ({len(labels):,})" * (len(labels) > 20))
        )
    if task.skipped:
        rows.append(("skipped", f"{task.skipped:,} row(s) with no text"))
    per_step = len(tuning.train) / epochs.ends[0]
    return [
        *rows,
        ("train", _counts(tuning.train, run.seq_len)),
        ("dev", _counts(tuning.dev, run.seq_len)),
        (
            "budget",
            f"{len(epochs.ends)} epoch(s), {epochs.steps:,} steps"
            + f" of about {per_step:.0f}" * (not run.steps)
            + f", learning rate {run.optimizer.learning_rate:g}",
        ),
        (
            "hardware",
            f"{downstream.hardware.devices} x {downstream.hardware.kind}, "
            f"{trainer.backend.dtype}, {trainer.kernel.name} attention",
        ),
    ]


def _counts(windows: Sequence[Window], length: int) -> str:
    examples = windows[-1].example + 1
    truncated = count_truncated(windows)
    spread = f" in {len(windows):,} windows" * (len(windows) > examples)
    return f"{examples:,} examples{spread}, {truncated:,} truncated to {length} tokens"
