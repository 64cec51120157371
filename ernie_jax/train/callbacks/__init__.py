"""Callbacks: all that happens beside the steps of a run, such as scoring and printing."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from ernie_jax.train.step import State

Metrics = dict[str, Any]  # One step's line of `metrics.jsonl`.


class StepEvent(NamedTuple):
    step: int
    total_steps: int
    metrics: Metrics  # A callback may add to them, for later callbacks and for the log.
    state: "State | None"  # Present if any callback asked for it, and valid until the next step.
    scored: Sequence[Metrics]  # The earlier steps that have held-out scores. First host only.


class Callback:
    """Every host calls every method, in the order in which the callbacks were given."""

    error: Exception | None = None  # Once this is set, the run saves and then raises it.

    def on_start(self, step: int, state: "State") -> None:
        """Called before the first step. `step` steps were done before this process began."""

    def needs_state(self, step: int) -> bool:
        """Whether `on_step` needs the state after that step. The next step then has to wait."""
        return False

    def on_step(self, event: StepEvent) -> None:
        """Called after every step, before it is logged and saved."""

    def close(self) -> None:
        """Called when training ends, for whatever reason."""


# A function is called on the first host, with a copy of each step's metrics.
Callbacks = Sequence[Callback | Callable[[Metrics], object]]
