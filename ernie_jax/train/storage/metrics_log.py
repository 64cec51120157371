"""Writing `metrics.jsonl` and TensorBoard's events."""

import json
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from ernie_jax.errors import UserError
from ernie_jax.io import files, stored
from ernie_jax.train.storage.run_folder import RunFolder


class _Line(TypedDict):
    step: stored.Count
    eval: NotRequired[dict[str, Any]]


class MetricsLog:
    def __init__(self, folder: RunFolder, resumed_at: int) -> None:
        """Forgets the steps after `resumed_at`, which are about to be trained again."""
        before = files.read_bytes(folder.metrics) if folder.metrics.exists() else b""
        start = end = 0
        for _ in range(resumed_at):
            if following := before.find(b"\n", end) + 1:
                start, end = end, following
        self.last = _line(before[start:end], folder.metrics, resumed_at) if end else {}
        self.scored = scored_lines(before[:end], folder.metrics)
        self._file = files.open_log(folder.metrics, before[:end])
        # TensorBoard's higher-level writers import TensorFlow.
        self._events = files.open_log(folder.tensorboard / f"events.out.tfevents.{time.time():.6f}")
        self._board = RecordWriter(self._events)
        self._event(file_version="brain.Event:2")
        self._event(step=resumed_at + 1, session_log=SessionLog(status=SessionLog.START))

    def write(self, line: dict[str, Any], durable: bool) -> None:
        """Appends a line. One with a checkpoint must be `durable`, so the log never lags."""
        self._file.write(json.dumps(line).encode() + b"\n")
        if "eval" in line:
            self.scored.append(line)
        values = [Summary.Value(tag=t, simple_value=v) for t, v in _numbers(line) if t != "step"]
        self._event(step=line["step"], summary=Summary(value=values))
        if durable:
            self._file.sync()

    def close(self) -> None:
        self._file.close()
        self._events.close()

    def _event(self, **fields: Any) -> None:
        self._board.write(Event(wall_time=time.time(), **fields).SerializeToString())


def scored_lines(log: bytes, path: Path) -> list[dict[str, Any]]:
    """Returns the lines that have held-out scores."""
    rows = enumerate(log.splitlines(), 1)
    return [_line(row, path, number) for number, row in rows if b'"eval": {' in row]


def _line(row: bytes, path: Path, number: int) -> dict[str, Any]:
    try:
        line: dict[str, Any] = json.loads(row)
    except ValueError as error:
        raise UserError(f"{path}, line {number} is damaged: {error}") from None
    stored.convert(line, _Line, f"{path}, line {number}")
    return line


def _numbers(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for name, value in tree.items():
        if isinstance(value, Mapping):
            yield from _numbers(value, f"{prefix}{name}/")
        elif isinstance(value, int | float):
            yield prefix + name, value
