"""What any training leaves in its folder as it goes: the log and the checkpoints."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from ernie_jax.errors import Stopped
from ernie_jax.train import hosts
from ernie_jax.train.checkpoints import Checkpoints, Items
from ernie_jax.train.config import Run
from ernie_jax.train.metrics import MetricsLog
from ernie_jax.train.run_folder import RunFolder

Line = dict[str, Any]


class Keeper:
    def __init__(
        self,
        checkpoints: Checkpoints,
        log: MetricsLog | None,  # Only the first host has one.
        every: int,
        must_stop: Callable[[int], bool],
    ) -> None:
        self.log, self._checkpoints, self._every = log, checkpoints, every
        self._must_stop, self._stop_at = must_stop, 0

    def needs_state(self, step: int) -> bool:
        """To be asked once for every step, since that is when hosts agree to stop."""
        if self._must_stop(step):
            self._stop_at = step
        return self._is_due(step)

    def record(self, line: Line, items: Items | None, is_last: bool) -> None:
        """Logs a step, saves its `items` if they are due, and raises if it is time to stop."""
        step = line["step"]
        saves = is_last or self._is_due(step)
        if self.log:
            self.log.write(line, durable=saves)
        self._checkpoints.check()
        if saves and items:
            self._checkpoints.save(step, items)
        if step == self._stop_at and not is_last:
            raise Stopped(f"Stopped, and saved step {step:,}. The same command resumes.")

    def _is_due(self, step: int) -> bool:
        return step % self._every == 0 or step == self._stop_at


@contextmanager
def resumed(
    folder: RunFolder, run: Run, abstract: Items, say: Callable[[str], None]
) -> Iterator[tuple[Keeper, int, Items | None]]:
    """Yields a keeper, with the step and the items of the newest sound checkpoint."""
    with ExitStack() as stack:
        must_stop = stack.enter_context(hosts.stop_requests())
        checkpoints = stack.enter_context(Checkpoints(folder, run.checkpoints_kept))
        done, items = checkpoints.resume(abstract, say)
        log = stack.enter_context(closing(MetricsLog(folder, done))) if hosts.is_first() else None
        yield Keeper(checkpoints, log, run.checkpoint_every, must_stop), done, items
