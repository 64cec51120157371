"""Ctrl-C and SIGTERM, as requests to save and stop."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import jax
from jax.experimental import multihost_utils

from ernie_jax.errors import SIGINT_DEBOUNCE_SECONDS, Interrupted, Stopped

# Given a step, the error to end with once it is saved, or None to go on.
StopCheck = Callable[[int], type[BaseException] | None]


@contextmanager
def stop_requests() -> Iterator[StopCheck]:
    """Yields a function to call at every step, which says whether a signal has asked to stop."""
    is_distributed, presses, terms = jax.distributed.is_initialized(), list[float](), list[int]()

    def on_ctrl_c() -> None:
        presses.append(time.monotonic())
        if presses[-1] - presses[0] > SIGINT_DEBOUNCE_SECONDS:
            raise KeyboardInterrupt
        if len(presses) == 1:
            # The handler may have cut into a `print`, which is not re-entrant.
            os.write(2, b"\nSaving after this step. Press Ctrl-C again to stop at once.\n")
            if is_distributed:
                signal.raise_signal(signal.SIGTERM)

    def should_stop(step: int) -> type[BaseException] | None:
        # Among hosts JAX has SIGTERM, and settles on a step that none has passed.
        if (
            multihost_utils.reached_preemption_sync_point(step)
            if is_distributed
            else presses or terms
        ):
            return Interrupted if presses else Stopped
        return None

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            # A launcher's processes ignore Ctrl-C, and a program may have its own use for it.
            if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
                stack.enter_context(_handling(signal.SIGINT, on_ctrl_c))
            if not is_distributed:
                stack.enter_context(_handling(signal.SIGTERM, lambda: terms.append(1)))
        yield should_stop


@contextmanager
def _handling(number: signal.Signals, action: Callable[[], None]) -> Iterator[None]:
    before = signal.signal(number, lambda *_: action())
    try:
        yield
    finally:
        signal.signal(number, signal.SIG_DFL if before is None else before)
