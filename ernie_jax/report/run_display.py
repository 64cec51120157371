"""What a pre-training run prints at its start and at its end."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ernie_jax.report.terminal import Terminal
from ernie_jax.train.baselines import interval

if TYPE_CHECKING:
    from ernie_jax.corpus.store import Corpus
    from ernie_jax.train.curriculum import Curriculum
    from ernie_jax.train.evaluation import Report
    from ernie_jax.train.hardware import Hardware
    from ernie_jax.train.trainer import Trainer

_LITTLE_TEXT, _VERY_LITTLE_TEXT = 1e8, 3e6  # Tokens.
_PUBLIC_MODEL = "answerdotai/ModernBERT-base"


class Setup(NamedTuple):
    hardware: Hardware
    hosts: int
    mesh: Mapping[str, int]
    kernel: str
    dtype: str
    weights: int


def describe(
    terminal: Terminal, curriculum: Curriculum, setup: Setup, notes: Sequence[tuple[str, str]] = ()
) -> None:
    run, steps = curriculum.run, curriculum.steps
    axes = ", ".join(f"{axis} {size}" for axis, size in setup.mesh.items())
    if setup.hosts > 1:
        axes += f", on {setup.hosts} hosts"
    budget = f"{steps:,} steps, {steps / curriculum.steps_per_pass:,.2f} passes over the text"
    if not run.has_budget:
        budget += " (the default; give --minutes, or set TRAIN_STEPS, TRAIN_TOKENS or TRAIN_PASSES)"
    batch = f"{run.batch_size:,} rows of {run.seq_len:,} tokens"
    if long := curriculum.long_stage_run:
        batch += f"; in the last stage, {long.batch_size:,} of {long.seq_len:,}"
    shape = f"{run.encoder.block} block, {run.encoder.layers} layers of width {run.encoder.width}"
    terminal.table(
        [
            ("model", f"{shape}, {setup.weights / 1e6:,.1f}M weights"),
            *notes,
            *(
                _corpus_row(curriculum, corpus)
                for corpus in curriculum.blend
                if len(curriculum.blend) > 1
            ),
            ("mesh", f"{setup.hardware.devices} x {setup.hardware.kind}: {axes}"),
            ("kernel", f"{setup.kernel} attention, {setup.dtype}"),
            ("batch", batch),
            ("optimizer", f"{run.optimizer.name}, peak rate {run.optimizer.learning_rate:g}"),
            ("budget", budget),
            ("schedule", f"{run.schedule.strategy}, {len(curriculum.stages.stages)} stage(s)"),
            *(("left out", f"{name}: {why}") for name, why in curriculum.task_set.left_out.items()),
        ]
    )
    terminal.say()
    stages = curriculum.stages.stages
    rows = []
    for task in curriculum.tasks:
        by_stage = [stage.get(task, 0) for stage in stages]
        passes = curriculum.passes(task)
        totals = f"{sum(by_stage):,}", "" if passes is None else f"{passes:,.2f}"
        rows.append((task.replace("+", " + "), *(f"{n:,}" if n else "" for n in by_stage), *totals))
    header = ("task, steps by stage", *map(str, range(1, len(stages) + 1)), "steps", "passes")
    terminal.table(rows, header, right=len(header) - 1)
    terminal.say()


def _corpus_row(curriculum: Curriculum, corpus: Corpus) -> tuple[str, str]:
    run, share = curriculum.run, curriculum.blend[corpus]
    passes = (
        share * curriculum.steps * run.batch_size * run.seq_len / corpus.counts["train"]["tokens"]
    )
    return "corpus", f"{corpus.folder}: {share:.1%} of the rows, about {passes:,.2f} passes"


def _expectations(curriculum: Curriculum) -> str | None:
    """Returns a note on what training from scratch can give, if there is little text."""
    tokens = sum(corpus.counts["train"]["tokens"] for corpus in curriculum.blend)
    if tokens >= _LITTLE_TEXT:
        return None
    learnable = (
        "its common words and phrases" if tokens < _VERY_LITTLE_TEXT else "basic grammar and topics"
    )
    return (
        f"From {tokens:,} tokens, a new encoder can learn {learnable}; public encoders have read "
        "billions. For the best model of this text, adapt one: prepare it with --tokenizer "
        f"{_PUBLIC_MODEL}, and pretrain with --init {_PUBLIC_MODEL}."
    )


def tabulate(terminal: Terminal, scores: Report) -> None:
    terminal.table(
        (
            (
                name,
                f"{score['accuracy']:.1%}",
                "{:.1%} to {:.1%}".format(*interval(score["accuracy"], score["targets"])),
                f"{score['chance']:.1%}",
                *(f"{score[key]:.3f}" for key in ("loss", "chance_loss")),
                f"{score['targets']:,}",
            )
            for name, score in scores.items()
        ),
        ("objective", "accuracy", "95% interval", "guessing", "loss", "guessing", "targets"),
        right=6,
    )


def opening(
    terminal: Terminal,
    curriculum: Curriculum,
    trainer: Trainer,
    notes: Sequence[tuple[str, str]],
    is_from_scratch: bool,
) -> None:
    terminal.say(f"Pre-training on {', '.join(str(c.folder) for c in curriculum.blend)}")
    hosts = len({device.process_index for device in trainer.mesh.devices.flat})
    how = trainer.kernel.name, trainer.backend.dtype, trainer.weights
    describe(terminal, curriculum, Setup(trainer.hardware, hosts, trainer.mesh.shape, *how), notes)
    if is_from_scratch and (advice := _expectations(curriculum)):
        terminal.say(f"{advice}\n")


def closing(terminal: Terminal, curriculum: Curriculum, line: dict[str, Any], folder: Path) -> None:
    scores = line.get("eval", {})
    if scores:
        terminal.say(f"Held-out scores after {line['step']:,} steps")
        tabulate(terminal, scores)
    unscored = [name for name in curriculum.objectives if name not in scores]
    if unscored and curriculum.run.eval_batches:
        terminal.say(f"The held-out split has no examples for {', '.join(unscored)}.")
    terminal.say(f"Done. Next: ernie-jax export {shlex.quote(str(folder))} --out MODEL")
