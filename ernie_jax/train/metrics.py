"""Writing `metrics.jsonl` and TensorBoard's events."""

import json
import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter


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
        # TensorBoard's higher-level writers import TensorFlow.
        events = path.parent / "tensorboard" / f"events.out.tfevents.{time.time():.6f}"
        events.parent.mkdir(exist_ok=True)
        self._board = RecordWriter(events.open("wb", buffering=0))
        self._event(file_version="brain.Event:2")
        self._event(step=resumed_at + 1, session_log=SessionLog(status=SessionLog.START))

    def write(self, line: dict[str, Any]) -> None:
        self.last = line
        self._file.write(json.dumps(line).encode() + b"\n")
        self._file.flush()
        values = [Summary.Value(tag=t, simple_value=v) for t, v in _numbers(line) if t != "step"]
        self._event(step=line["step"], summary=Summary(value=values))

    def sync(self) -> None:
        """Called before a checkpoint, which must never be ahead of the log."""
        os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()
        self._board.close()

    def _event(self, **fields: Any) -> None:
        self._board.write(Event(wall_time=time.time(), **fields).SerializeToString())


def _numbers(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for name, value in tree.items():
        if isinstance(value, Mapping):
            yield from _numbers(value, f"{prefix}{name}/")
        elif isinstance(value, int | float):
            yield prefix + name, value
