"""A profiler trace of some steps, for TensorBoard or Perfetto."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import jax

from ernie_jax.io import files
from ernie_jax.train.callbacks import Callback, StepEvent
from ernie_jax.train.step import State


class Profiler(Callback):
    def __init__(self, bounds: Sequence[int], folder: Path) -> None:
        """`bounds` are the first and the last step to trace, or empty."""
        self._steps, self._folder = range(bounds[0], bounds[1] + 1) if bounds else range(0), folder
        self._scratch: tempfile.TemporaryDirectory[str] | None = None

    def needs_state(self, step: int) -> bool:
        """Whether the next step must wait, for the trace to begin or end between the two."""
        return (step in self._steps) != (step + 1 in self._steps)

    def on_start(self, step: int, state: State) -> None:
        self._after(step)

    def on_step(self, event: StepEvent) -> None:
        self._after(event.step)

    def _after(self, step: int) -> None:
        if step + 1 not in self._steps:
            self.close()
        elif not self._scratch:
            # The profiler writes only to a local disk.
            self._scratch = tempfile.TemporaryDirectory()
            options = jax.profiler.ProfileOptions()
            options.python_tracer_level = 0  # It would slow the loader that it is timing.
            jax.profiler.start_trace(self._scratch.name, profiler_options=options)

    def close(self) -> None:
        if self._scratch:
            with self._scratch as scratch:
                self._scratch = None
                jax.profiler.stop_trace()
                files.copy_tree(Path(scratch), self._folder)
