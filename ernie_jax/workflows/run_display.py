"""What a run prints: its opening summary, its progress and its scores."""

import shlex
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax

from ernie_jax.corpus.store import TRAIN, Corpus
from ernie_jax.train.evaluation import Report, interval
from ernie_jax.train.hardware import Hardware
from ernie_jax.train.mesh import AXES
from ernie_jax.train.pretraining import Pretrainer
from ernie_jax.workflows.curriculum import Curriculum
from ernie_jax.workflows.terminal import Terminal, finish_time

_LITTLE_TEXT, _VERY_LITTLE_TEXT = 1e8, 3e6  # Tokens.
_PUBLIC_MODEL = "answerdotai/ModernBERT-base"


class Setup(NamedTuple):
    hardware: Hardware
    hosts: int
    shape: Sequence[int]
    kernel: str
    dtype: str
    weights: int


def describe(
    terminal: Terminal, curriculum: Curriculum, setup: Setup, notes: Sequence[tuple[str, str]] = ()
) -> None:
    run, steps = curriculum.run, curriculum.steps
    axes = ", ".join(f"{axis} {size}" for axis, size in zip(AXES, setup.shape, strict=True))
    if setup.hosts > 1:
        axes += f", on {setup.hosts} hosts"
    budget = f"{steps:,} steps, {steps / curriculum.steps_per_pass:,.2f} passes over the text"
    if not run.has_budget:
        budget += " (the default; give --minutes, or set TRAIN_STEPS, TRAIN_TOKENS or TRAIN_PASSES)"
    batch = f"{run.batch_size:,} rows of {run.seq_len:,} tokens"
    if long := curriculum.long:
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
            *(("left out", f"{name}: {why}") for name, why in curriculum.left_out.items()),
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
        share * curriculum.steps * run.batch_size * run.seq_len / corpus.counts[TRAIN]["tokens"]
    )
    return "corpus", f"{corpus.folder}: {share:.1%} of the rows, about {passes:,.2f} passes"


def expectations(curriculum: Curriculum) -> str | None:
    """What training from scratch can give, if there is little text."""
    tokens = sum(corpus.counts[TRAIN]["tokens"] for corpus in curriculum.blend)
    if tokens >= _LITTLE_TEXT:
        return None
    gives = (
        "its common words and phrases" if tokens < _VERY_LITTLE_TEXT else "basic grammar and topics"
    )
    return (
        f"From {tokens:,} tokens, a new encoder can learn {gives}; public encoders have read "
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


class RunDisplay:
    def __init__(self, terminal: Terminal, curriculum: Curriculum, trainer: Pretrainer) -> None:
        self._terminal, self._curriculum, self._trainer = terminal, curriculum, trainer
        self._recent: deque[dict[str, Any]] = deque(maxlen=100)
        self._warming_up = 2  # The first steps' times include compiling.

    def say(self, text: str) -> None:
        self._terminal.say(text)

    def opening(self, notes: Sequence[tuple[str, str]], advice: str | None) -> None:
        trainer = self._trainer
        self._terminal.say(
            f"Pre-training on {', '.join(str(c.folder) for c in self._curriculum.blend)}"
        )
        shape, how = trainer.mesh.axis_sizes, (trainer.kernel.name, trainer.backend.dtype)
        setup = Setup(trainer.hardware, jax.process_count(), shape, *how, trainer.weights)
        describe(self._terminal, self._curriculum, setup, notes)
        if advice:
            self._terminal.say(f"{advice}\n")

    def starting(self, done: int) -> None:
        terminal = self._terminal
        if done == self._curriculum.steps:
            terminal.say("This run has already finished.")
            return
        if done:
            terminal.say(f"Resuming after step {done:,}.")
        terminal.progress("Compiling", 0, 1)

    def step(self, line: dict[str, Any]) -> None:
        if self._warming_up:
            self._warming_up -= 1
            return
        self._recent.append(line)
        steps, recent = self._curriculum.steps, self._recent
        seconds = sum(step["seconds"] for step in recent)
        detail = (
            f"loss {line['loss']:.3f}  {sum(s['tokens'] for s in recent) / seconds:,.0f} tokens/s"
        )
        if line["mfu"]:
            detail += f"  MFU {sum(s['mfu'] * s['seconds'] for s in recent) / seconds:.0%}"
        detail += f"  {finish_time((steps - line['step']) * seconds / len(recent))}"
        self._terminal.progress(f"Stage {line['stage']}, step", line["step"], steps, detail)
        if line.get("eval") and line["step"] < steps:
            self.scores(f"at step {line['step']:,}", line["eval"])

    def scores(self, when: str, scores: Report) -> None:
        if scores:
            shown = "  ".join(f"{name} {s['accuracy']:.1%}" for name, s in scores.items())
            self._terminal.say(f"Held out {when}: {shown}")

    def closing(self, line: dict[str, Any], folder: Path) -> None:
        terminal, scores = self._terminal, line.get("eval", {})
        if scores:
            terminal.say(f"Held-out scores after {line['step']:,} steps")
            tabulate(terminal, scores)
        unscored = [name for name in self._curriculum.objectives if name not in scores]
        if unscored and self._curriculum.run.eval_batches:
            terminal.say(f"The held-out split has no examples for {', '.join(unscored)}.")
        terminal.say(f"Done. Next: ernie-jax export {shlex.quote(str(folder))} --out MODEL")
