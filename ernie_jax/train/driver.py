"""The one training driver. Pre-training and every kind of tuning are a `Job` for it."""

import math
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing
from typing import Any, NamedTuple

import jax

from ernie_jax.errors import DivergedError
from ernie_jax.io.prefetch import prefetch
from ernie_jax.train import hosts
from ernie_jax.train.callbacks import Callback, Metrics, StepEvent
from ernie_jax.train.callbacks.trackers import trackers
from ernie_jax.train.checkpointer import open_checkpointer
from ernie_jax.train.step import Inputs, Scalars, State
from ernie_jax.train.storage.checkpoints import Items
from ernie_jax.train.storage.run_folder import RunFolder
from ernie_jax.train.trainer import Trainer

# Enough to cover the planning of a new window of shards.
_PREFETCHED_STEPS = 8


class Job(ABC):
    """A loss function, compiled as a `Trainer`, and a source of batches by step."""

    trainer: Trainer

    @property
    @abstractmethod
    def steps(self) -> int:
        """The number of the last step. A callback may lower it while the job runs."""

    @abstractmethod
    def batch(self, step: int) -> tuple[Trainer, Any]:
        """Returns this host's rows for a step, counted from 1, and the trainer for their shape."""

    @abstractmethod
    def learning_rate(self, step: int) -> float: ...

    @abstractmethod
    def initial_state(self) -> State: ...

    def describe(self, step: int, values: Metrics, seconds: float) -> Metrics:
        """Returns the job's own additions to a step's metrics, given the step's raw outputs."""
        return {}

    # By default, a checkpoint holds the state and nothing else.

    def to_checkpoint(self, step: int, state: State) -> Items:
        return state._asdict()

    def from_checkpoint(self, items: Items) -> State:
        return State(**items)

    def abstract_checkpoint(self, step: int) -> Items:
        return self.trainer.abstract._asdict()


class _Result(NamedTuple):
    metrics: Metrics
    state: State | None


def fit(
    job: Job, folder: RunFolder, callbacks: Sequence[Callback], say: Callable[[str], None]
) -> Metrics:
    """Trains from the newest checkpoint in `folder` to the end. Returns the last step's metrics."""
    # Trackers come last, to see what the others add.
    hooks = [*callbacks, *trackers(job.trainer.run.trackers, folder, say)]
    with ExitStack() as stack:
        stack.enter_context(job.trainer.explaining_failures())
        checkpointer, done, items = stack.enter_context(
            open_checkpointer(folder, job.trainer.run, job.abstract_checkpoint, say)
        )
        log = checkpointer.log
        if done == job.steps:
            say("This run has already finished.")
            if not (last := hosts.from_first(lambda: log and log.last)):
                raise folder.lost_scores()
            return dict(last)
        if done:
            say(f"Resuming after step {done:,}.")
        state: State | None = job.from_checkpoint(items) if items else job.initial_state()
        for hook in hooks:
            assert state
            stack.enter_context(closing(hook)).on_start(done, state)

        def needs_state(step: int) -> bool:
            is_due = checkpointer.decide(step)
            return is_due or any(hook.error or hook.needs_state(step) for hook in hooks)

        while done < (planned := job.steps):
            assert state
            with closing(_steps(job, state, range(done + 1, planned + 1), needs_state)) as results:
                for metrics, state in results:
                    done = metrics["step"]
                    for hook in hooks:
                        scored = log.scored if log else ()
                        hook.on_step(StepEvent(done, job.steps, metrics, state, scored))
                    items = state and job.to_checkpoint(done, state)
                    error = state and next((hook.error for hook in hooks if hook.error), None)
                    checkpointer.record(metrics, items, is_last=bool(error) or done == job.steps)
                    if error:
                        error.add_note(f"Step {done:,} was saved. The same call resumes the run.")
                        raise error
                    if job.steps != planned:
                        break  # The schedule has changed, so the prefetched batches are wrong.
        return metrics


def _steps(
    job: Job, state: State, steps: range, needs_state: Callable[[int], bool]
) -> Generator[_Result, None, None]:
    """Yields every step's metrics in order, with the state after it where that is needed.

    A step's metrics are read after the next is dispatched, so the device never waits for the host.
    """

    def inputs_at(step: int) -> tuple[Trainer, Inputs]:
        trainer, rows = job.batch(step)
        return trainer, trainer.inputs(step, rows, job.learning_rate(step))

    pending: deque[tuple[int, Scalars, float]] = deque()
    clock = time.perf_counter()
    with closing(prefetch(inputs_at, steps, _PREFETCHED_STEPS, threads=1)) as feed:
        for step in steps:
            asked = time.perf_counter()
            trainer, inputs = next(feed)
            waited = time.perf_counter() - asked
            state, outputs = trainer.step(state, inputs)
            for value in outputs.values():
                value.copy_to_host_async()
            pending.append((step, outputs, waited))
            pause = needs_state(step) or step == steps[-1]
            while len(pending) > (0 if pause else 1):
                done, outputs, waited = pending.popleft()
                values = _read(done, outputs)
                seconds, clock = time.perf_counter() - clock, time.perf_counter()
                metrics = _metrics(job, done, values, seconds, waited)
                yield _Result(metrics, state if done == step else None)
            if pause:
                clock = time.perf_counter()  # What callbacks do with a state is no step's time.


def _read(step: int, metrics: Scalars) -> dict[str, Any]:
    values = {name: value.item() for name, value in jax.device_get(metrics).items()}
    for name in ("loss", "gradient_norm"):
        if not math.isfinite(values[name]):
            raise DivergedError(f"The {name.replace('_', ' ')} at step {step} is {values[name]}.")
    return values


def _metrics(job: Job, step: int, values: Metrics, seconds: float, waited: float) -> Metrics:
    losses = {key[5:]: value for key, value in values.items() if key.startswith("loss.")}
    return {
        "step": step,
        **{name: values[name] for name in ("loss", "tokens", "gradient_norm")},
        **({"losses": losses} if losses else {}),
        "learning_rate": job.learning_rate(step),
        "time": time.time(),
        "seconds": seconds,
        "tokens_per_second": values["tokens"] / seconds,
        "input_wait": min(1.0, waited / seconds),
        **job.describe(step, values | {"losses": losses}, seconds),
    }
