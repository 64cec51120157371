"""Writing `metrics.jsonl` and TensorBoard's events."""

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tensorboardX import SummaryWriter


class MetricsLog:
    def __init__(self, path: Path, resumed_at: int) -> None:
        """Forgets the steps after `resumed_at`, which are about to be trained again."""
        self._file = path.open("a+b")
        self._file.seek(0)
        self.last: dict[str, Any] = {}
        size, last = 0, b""
        for _, last in zip(range(resumed_at), self._file, strict=False):
            size += len(last)
        self._file.truncate(size)
        if last:
            self.last = json.loads(last)
        self._board = SummaryWriter(str(path.parent / "tensorboard"), purge_step=resumed_at + 1)

    def write(self, line: dict[str, Any]) -> None:
        self.last = line
        self._file.write(json.dumps(line).encode() + b"\n")
        self._file.flush()
        for tag, value in _numbers(line):
            if tag != "step":
                self._board.add_scalar(tag, value, line["step"])

    def sync(self) -> None:
        """Called before a checkpoint, which must never be ahead of the log."""
        os.fsync(self._file.fileno())
        self._board.flush()

    def close(self) -> None:
        self._file.close()
        self._board.close()


def _numbers(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for name, value in tree.items():
        if isinstance(value, Mapping):
            yield from _numbers(value, f"{prefix}{name}/")
        elif isinstance(value, int | float):
            yield prefix + name, value
