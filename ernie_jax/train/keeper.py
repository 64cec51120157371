"""What any training leaves in its folder as it goes: the log and the checkpoints."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from ernie_jax.train import hosts
from ernie_jax.train.checkpoints import Checkpoints, Items
from ernie_jax.train.clock import Clock
from ernie_jax.train.config import Run
from ernie_jax.train.metrics import MetricsLog
from ernie_jax.train.run_folder import RunFolder
from ernie_jax.train.stopping import Ending, stop_requests

Line = dict[str, Any]


class Keeper:
    def __init__(
        self,
        checkpoints: Checkpoints,
        log: MetricsLog | None,  # Only the first host has one.
        every: int,
        ending: Ending,
    ) -> None:
        self.log, self._checkpoints, self._every = log, checkpoints, every
        self._ending, self._clock = ending, Clock()
        self._stop_at = self._timed_at = 0
        self._end: type[BaseException] | None = None

    def needs_state(self, step: int) -> bool:
        """To be asked once for every step, since that is when hosts agree to save or stop."""
        if end := self._ending(step):
            self._stop_at, self._end = step, end
        if self._clock.has_run_out():
            self._timed_at = step
        return self._is_due(step) or step == self._timed_at

    def record(self, line: Line, items: Items | None, is_last: bool) -> None:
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
        if self._end and step == self._stop_at and not is_last:
            where = self._checkpoints.folder.path
            raise self._end(f"Stopped, and saved step {step:,}. The same command resumes {where}.")

    def _is_due(self, step: int) -> bool:
        return step % self._every == 0 or step == self._stop_at


@contextmanager
def resumed(
    folder: RunFolder, run: Run, abstract: Items, say: Callable[[str], None]
) -> Iterator[tuple[Keeper, int, Items | None]]:
    """Yields a keeper, with the step and the items of the newest sound checkpoint."""
    with ExitStack() as stack:
        ending = stack.enter_context(stop_requests())
        checkpoints = stack.enter_context(Checkpoints(folder, run.checkpoints_kept))
        done, items = checkpoints.resume(abstract, say)
        log = stack.enter_context(closing(MetricsLog(folder, done))) if hosts.is_first() else None
        yield Keeper(checkpoints, log, run.checkpoint_every, ending), done, items
