"""The training loop. It knows a step function and a source of inputs by step, and nothing else."""

import math
import time
from collections import deque
from collections.abc import Callable, Generator
from contextlib import closing
from typing import Any, NamedTuple

import jax

from ernie_jax.ahead import ahead
from ernie_jax.errors import DivergedError
from ernie_jax.train.step import Inputs, Scalars, State

# Enough to cover the planning of a new window of shards.
_STEPS_AHEAD = 8


class Finished(NamedTuple):
    step: int
    metrics: dict[str, Any]
    seconds: float  # Not counting what the caller does with a state.
    waited: float  # How much of that went to waiting for inputs.
    state: State | None  # Valid until the next step is asked for.

    @property
    def losses(self) -> dict[str, float]:
        """The loss's parts, by name."""
        return {key[5:]: value for key, value in self.metrics.items() if key.startswith("loss.")}


def train(
    step: Callable[[State, Inputs], tuple[State, Scalars]],
    state: State,
    inputs_at: Callable[[int], Inputs],
    steps: range,
    needs_state: Callable[[int], bool],
) -> Generator[Finished, None, None]:
    """Yields every step in order, with the state after it where `needs_state` says so.

    A step's metrics are read after the next is dispatched, so the device never waits for the
    host. A step that is not finite raises instead of being yielded.
    """
    pending: deque[tuple[int, Scalars, float]] = deque()
    clock = time.perf_counter()
    with closing(ahead(inputs_at, steps, _STEPS_AHEAD, threads=1)) as feed:
        for number in steps:
            asked = time.perf_counter()
            inputs = next(feed)
            waited = time.perf_counter() - asked
            state, metrics = step(state, inputs)
            for value in metrics.values():
                value.copy_to_host_async()
            pending.append((number, metrics, waited))
            pause = needs_state(number) or number == steps[-1]
            while len(pending) > (0 if pause else 1):
                done, metrics, waited = pending.popleft()
                values = _read(done, metrics)
                seconds, clock = time.perf_counter() - clock, time.perf_counter()
                yield Finished(done, values, seconds, waited, state if done == number else None)
            if pause:
                clock = time.perf_counter()


def _read(step: int, metrics: Scalars) -> dict[str, Any]:
    values = {name: value.item() for name, value in jax.device_get(metrics).items()}
    for name in ("loss", "gradient_norm"):
        if not math.isfinite(values[name]):
            raise DivergedError(f"The {name.replace('_', ' ')} at step {step} is {values[name]}.")
    return values
