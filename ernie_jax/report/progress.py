"""Callbacks that print a run's progress and its held-out scores."""

from collections import deque
from typing import Any

from ernie_jax.report.terminal import Terminal, finish_time
from ernie_jax.train.callbacks import Callback, Metrics, StepEvent

_COMPILING_STEPS = 2  # The first steps' times include compiling.


class _Progress(Callback):
    def __init__(self, terminal: Terminal) -> None:
        self._terminal, self._seen = terminal, 0
        self._recent: deque[Metrics] = deque(maxlen=100)

    def on_start(self, step: int, state: Any) -> None:
        self._terminal.progress("Compiling", 0, 1)

    def _show(self, label: str, event: StepEvent) -> None:
        self._seen += 1
        if self._seen <= _COMPILING_STEPS:
            return
        (recent := self._recent).append(metrics := event.metrics)
        seconds, tokens = (sum(step[key] for step in recent) for key in ("seconds", "tokens"))
        detail = f"loss {metrics['loss']:.3f}  {tokens / seconds:,.0f} tokens/s"
        if metrics.get("mfu"):
            detail += f"  MFU {sum(s['mfu'] * s['seconds'] for s in recent) / seconds:.0%}"
        detail += f"  {finish_time((event.total_steps - event.step) * seconds / len(recent))}"
        self._terminal.progress(label, event.step, event.total_steps, detail)


class PretrainingProgress(_Progress):
    def on_step(self, event: StepEvent) -> None:
        self._scores("before training", event.metrics.get("eval_before"))
        self._show(f"Stage {event.metrics['stage']}, step", event)
        if event.step < event.total_steps:
            self._scores(f"at step {event.step:,}", event.metrics.get("eval"))

    def _scores(self, when: str, scores: Metrics | None) -> None:
        if scores:
            shown = "  ".join(f"{name} {s['accuracy']:.1%}" for name, s in scores.items())
            self._terminal.say(f"Held out {when}: {shown}")


class TuningProgress(_Progress):
    def __init__(self, terminal: Terminal, trains_on_dev: bool) -> None:
        super().__init__(terminal)
        self._caveat = " (training scores)" * trains_on_dev

    def on_step(self, event: StepEvent) -> None:
        if scores := event.metrics.get("eval"):
            shown = ", ".join(f"{name} {value:.4f}" for name, value in scores.items())
            self._terminal.say(f"Epoch {event.metrics['epoch']}{self._caveat}: {shown}")
        self._show("Step", event)
