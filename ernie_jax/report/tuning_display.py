"""What a tuning job prints at its start."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ernie_jax.adapt.tuning import Tuning
    from ernie_jax.adapt.windows import Window


def summary(tuning: "Tuning") -> list[tuple[str, str]]:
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
            f"{trainer.hardware.devices} x {trainer.hardware.kind}, "
            f"{trainer.backend.dtype}, {trainer.kernel.name} attention",
        ),
    ]


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:20]) + f", ... ({len(names):,})" * (len(names) > 20)


def _counts(windows: Sequence["Window"], length: int) -> str:
    examples = windows[-1].example + 1
    truncated = len({window.example for window in windows if window.truncated})
    spread = f" in {len(windows):,} windows" * (len(windows) > examples)
    return f"{examples:,} examples{spread}, {truncated:,} truncated to fit SEQ_LEN = {length}"
