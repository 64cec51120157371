"""Saving a checkpoint every few minutes, however slow the steps are."""

import time

from ernie_jax.train import hosts

# With the slack below and the save itself, checkpoints are under ten minutes apart.
SECONDS_BETWEEN_SAVES = 9 * 60.0
# Hosts wait for each other to agree, so they do not ask at every step.
_SECONDS_BETWEEN_LOOKS = 15.0


class SaveTimer:
    """It goes by the first host's time, so that all hosts save the same step."""

    def __init__(self) -> None:
        self._saved = self._looked = time.monotonic()
        self._stride = self._left = 1

    def restart(self) -> None:
        self._saved = time.monotonic()

    def is_due(self) -> bool:
        """Whether it is time to save. Every host must call this once a step."""
        self._left -= 1
        if self._left:
            return False
        now = time.monotonic()
        fitting = int(self._stride * _SECONDS_BETWEEN_LOOKS / max(now - self._looked, 1e-9))
        stride = max(1, min(2 * self._stride, fitting))
        is_due, self._stride = hosts.all_gather(
            (now - self._saved >= SECONDS_BETWEEN_SAVES, stride)
        )[0]
        self._left, self._looked = self._stride, now
        return bool(is_due)
