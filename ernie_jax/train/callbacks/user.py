"""Running a user's callbacks, so that a fault in one loses no training."""

import copy
import json
from collections.abc import Callable, Iterable
from operator import methodcaller
from typing import Any

import jax

from ernie_jax.errors import require
from ernie_jax.train import hosts
from ernie_jax.train.callbacks import Callback, Callbacks, StepEvent
from ernie_jax.train.step import State


class UserCallbacks(Callback):
    """Each gets its own copy of the metrics. What a `Callback` adds to them is logged."""

    def __init__(self, callbacks: Callbacks) -> None:
        given: list[Any] = list(callbacks) if isinstance(callbacks, Iterable) else [callbacks]
        for one in given:
            require(
                isinstance(one, Callback) or (callable(one) and not isinstance(one, type)),
                f"A callback is a function of the metrics, or a Callback object; got {one!r}.",
            )
        self._callbacks = [one if isinstance(one, Callback) else _Function(one) for one in given]

    def on_start(self, step: int, state: State) -> None:
        for callback in self._callbacks:
            callback.on_start(step, state)

    def needs_state(self, step: int) -> bool:
        return any(callback.needs_state(step) for callback in self._callbacks)

    def on_step(self, event: StepEvent) -> None:
        try:
            for callback in () if self.error else self._callbacks:
                callback.on_step(event._replace(metrics=(own := copy.deepcopy(event.metrics))))
                # The held-out scores choose the best epoch, so only the run may write them.
                added = {key: own[key] for key in own if key not in (*event.metrics, "eval")}
                event.metrics.update(json.loads(json.dumps(added, default=methodcaller("tolist"))))
        except Exception as error:
            if jax.process_count() > 1:
                raise  # The other hosts would not know that they are to save.
            self.error = error

    def close(self) -> None:
        for callback in self._callbacks:
            callback.close()


class _Function(Callback):
    def __init__(self, function: Callable[[Any], object]) -> None:
        self._function = function

    def on_step(self, event: StepEvent) -> None:
        if hosts.is_first():
            self._function(dict(event.metrics))  # What a function adds is not logged.
