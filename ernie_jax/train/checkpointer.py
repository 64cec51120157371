"""Deciding when to save a checkpoint or stop, and keeping the metrics' log in step with that."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager

from ernie_jax.train import hosts
from ernie_jax.train.callbacks import Metrics
from ernie_jax.train.config import Run
from ernie_jax.train.stopping import StopCheck, stop_requests
from ernie_jax.train.storage.checkpoints import CheckpointStore, Items
from ernie_jax.train.storage.metrics_log import MetricsLog
from ernie_jax.train.storage.run_folder import RunFolder
from ernie_jax.train.storage.save_timer import SaveTimer


class Checkpointer:
    def __init__(
        self,
        checkpoints: CheckpointStore,
        log: MetricsLog | None,  # Only the first host has one.
        every: int,
        should_stop: StopCheck,
    ) -> None:
        self.log, self._checkpoints, self._every = log, checkpoints, every
        self._should_stop, self._clock = should_stop, SaveTimer()
        self._stop_at = self._timed_at = 0
        self._stop_error: type[BaseException] | None = None

    def decide(self, step: int) -> bool:
        """Decides whether to save this step, and whether to stop. Every host calls it each step."""
        if end := self._should_stop(step):
            self._stop_at, self._stop_error = step, end
        if self._clock.is_due():
            self._timed_at = step
        return self._is_due(step) or step == self._timed_at

    def record(self, line: Metrics, items: Items | None, is_last: bool) -> None:
        """Logs a step, saves its `items` if they are due, and raises if it is time to stop."""
        step = line["step"]
        is_asked_for = is_last or self._is_due(step)
        saves = is_asked_for or step == self._timed_at
        if self.log:
            self.log.write(line, durable=saves)
        self._checkpoints.check()
        if saves and items:
            self._clock.restart()
            if not is_asked_for:
                self._checkpoints.mark_interim(step)
            self._checkpoints.save(step, items)
        if self._stop_error and step == self._stop_at and not is_last:
            where = self._checkpoints.folder.path
            raise self._stop_error(
                f"Stopped, and saved step {step:,}. The same command resumes {where}."
            )

    def _is_due(self, step: int) -> bool:
        return step % self._every == 0 or step == self._stop_at


@contextmanager
def open_checkpointer(
    folder: RunFolder, run: Run, abstract: Callable[[int], Items], say: Callable[[str], None]
) -> Iterator[tuple[Checkpointer, int, Items | None]]:
    """Yields a checkpointer, with the step and the items of the newest undamaged checkpoint."""
    with ExitStack() as stack:
        should_stop = stack.enter_context(stop_requests())
        checkpoints = stack.enter_context(CheckpointStore(folder, run.checkpoints_kept))
        done, items = checkpoints.resume(abstract, say)
        log = stack.enter_context(closing(MetricsLog(folder, done))) if hosts.is_first() else None
        yield Checkpointer(checkpoints, log, run.checkpoint_every, should_stop), done, items
