"""A run's history, read from its metrics, together with the steps that are still planned."""

import json
import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson

from ernie_jax.errors import UserError
from ernie_jax.io import files
from ernie_jax.train.stages import Stages
from ernie_jax.train.storage.run_folder import RunFolder

_BLOCK_BYTES = 16 << 20
_COMPILING_STEPS = 2
_RATE_POINTS = 100


class Point(NamedTuple):
    step: float
    value: float


class Measure(NamedTuple):
    name: str
    chance_key: str  # The key of the score that guessing would get.
    sign: int  # 1 if higher is better, and -1 if lower is.


ACCURACY, LOSS = Measure("accuracy", "chance", 1), Measure("loss", "chance_loss", -1)


@dataclass
class Curve:
    """One objective's held-out scores by one measure."""

    measure: Measure
    points: list[Point] = field(default_factory=list)
    chance: float | None = None
    targets: int | None = None
    # By step, where the run gives them: the low and the high end of a 95% interval.
    intervals: dict[float, tuple[float, float]] = field(default_factory=dict)

    @property
    def best(self) -> Point:
        """The best point, or the latest of several that tie."""
        return max(reversed(self.points), key=lambda point: self.measure.sign * point.value)

    @property
    def latest(self) -> Point:
        return self.points[-1]

    @property
    def forgetting(self) -> float:
        return abs(self.best.value - self.latest.value)

    @property
    def beat_chance(self) -> bool:
        """Whether it ever clearly beat guessing. If not, there was nothing to forget."""
        chance, sign = self.chance, self.measure.sign
        lows = (self.intervals.get(step, [value])[0] for step, value in self.points)
        return chance is None or any(sign * (low - chance) > 0 for low in lows)


class Span(NamedTuple):
    """The part of a stage that is done, or the part that is to come."""

    stage: int
    start: int  # The step before its first.
    steps: Counter[str]  # By task.
    done: bool

    @property
    def end(self) -> int:
        return self.start + self.steps.total()


class Throughput(NamedTuple):
    """Totals over all steps, and rates without the first steps, which include compilation."""

    tokens: float = 0
    seconds: float = 0
    tokens_per_second: float = math.nan
    mfu: float = math.nan
    input_wait: float = math.nan
    rates: Sequence[Point] = ()


@dataclass
class History:
    name: str
    folder: RunFolder
    spans: list[Span] = field(default_factory=list)
    tasks: dict[str, list[str]] = field(default_factory=dict)  # Each task's objectives.
    curves: dict[str, dict[Measure, Curve]] = field(default_factory=lambda: defaultdict(dict))
    throughput: Throughput = Throughput()

    @property
    def step(self) -> int:
        return max((span.end for span in self.spans if span.done), default=0)

    @property
    def last_step(self) -> int:
        return max((span.end for span in self.spans), default=0)

    @property
    def objectives(self) -> list[str]:
        """The objectives, in the order in which they were introduced."""
        trained = (name for names in self.tasks.values() for name in names)
        return list(dict.fromkeys([*trained, *self.curves]))

    def curve(self, objective: str, measure: Measure) -> Curve | None:
        return self.curves.get(objective, {}).get(measure)

    def steps_of(self, objective: str, span: Span) -> int:
        return sum(steps for task, steps in span.steps.items() if objective in self.tasks[task])


def read(folder: RunFolder, name: str) -> History:
    """Reads a run's history without locking or writing, so the run may still be going."""
    if "tuning" in folder.manifest:
        raise UserError(f"{folder.path} was made by finetune; report draws pre-training runs.")
    plan, history, timings = folder.stages, History(name, folder), array("d")
    for number, text in enumerate(_whole_lines(folder.metrics), 1):
        try:
            line = _parse(text)
            _add_step(history, line)
            if "eval_before" in line:
                _add_scores(history, 0, line["eval_before"])
            if "eval" in line:
                _add_scores(history, line["step"], line["eval"])
            mfu, wait = line.get("mfu") or math.nan, line.get("input_wait", math.nan)
            timings.extend((line["step"], line["tokens"], line["seconds"], mfu, wait))
        except (ValueError, KeyError, TypeError, AttributeError):
            raise UserError(f"{folder.metrics}, line {number}, is not a step's metrics.") from None
    _add_planned(history, plan)
    _drop_untrained_scores(history)
    history.throughput = _throughput(np.frombuffer(timings).reshape(-1, 5))
    return history


def _whole_lines(path: Path) -> Iterator[bytes]:
    """Yields the complete lines. It reads by ranges: a bucket ends open reads as a file grows."""
    size, rest = path.stat().st_size if path.exists() else 0, b""
    for start in range(0, size, _BLOCK_BYTES):
        block = files.read_bytes(path, start, min(start + _BLOCK_BYTES, size))
        *lines, rest = (rest + block).split(b"\n")
        yield from lines


def _parse(text: bytes) -> Any:
    try:
        return orjson.loads(text)
    except ValueError:
        return json.loads(text)  # Slower, but it reads NaN.


def _add_step(history: History, line: Mapping[str, Any]) -> None:
    spans, task = history.spans, line["task"]
    if not spans or spans[-1].stage != line["stage"]:
        spans.append(Span(line["stage"], line["step"] - 1, Counter(), done=True))
    spans[-1].steps[task] += 1
    if task not in history.tasks:
        history.tasks[task] = list(line.get("losses") or task.split("+"))


def _add_scores(history: History, step: int, scores: Mapping[str, Any]) -> None:
    for objective, score in scores.items():
        for measure in (ACCURACY, LOSS):
            value = score.get(measure.name)
            if value is not None and math.isfinite(value):
                curve = history.curves[objective].setdefault(measure, Curve(measure))
                curve.points.append(Point(step, value))
                curve.chance, curve.targets = score.get(measure.chance_key), score.get("targets")
                if f"{measure.name}_low" in score:
                    low, high = (float(score[f"{measure.name}_{end}"]) for end in ("low", "high"))
                    curve.intervals[step] = low, high


def _add_planned(history: History, plan: Stages) -> None:
    """Adds the remaining steps. Stages may end early, so it goes by stage and not by step."""
    current = history.spans[-1] if history.spans else Span(1, 0, Counter(), done=True)
    for stage, planned in enumerate(plan.stages[current.stage - 1 :], current.stage):
        if stage == current.stage and history.last_step in plan.cuts:
            continue
        if remaining := Counter(planned) - (current.steps if stage == current.stage else Counter()):
            history.spans.append(Span(stage, history.last_step, remaining, done=False))
            for task in remaining:
                history.tasks.setdefault(task, task.split("+"))


def _drop_untrained_scores(history: History) -> None:
    """An untrained head scores by luck, and a later fall would be mistaken for forgetting."""
    for objective, curves in history.curves.items():
        introduced = next((s.start for s in history.spans if history.steps_of(objective, s)), -1)
        for measure, curve in list(curves.items()):
            curve.points = [point for point in curve.points if not 0 < point.step <= introduced]
            if not curve.points:
                del curves[measure]


def _throughput(timings: np.ndarray) -> Throughput:
    steps, tokens, seconds, mfu, wait = timings[_COMPILING_STEPS:].T
    totals = timings[:, 1].sum(), timings[:, 2].sum()
    if not (time := seconds.sum()):
        return Throughput(*totals)
    parts = np.array_split(np.arange(len(steps)), min(_RATE_POINTS, len(steps)))
    rates = [Point(steps[p].mean(), tokens[p].sum() / seconds[p].sum()) for p in parts]
    return Throughput(
        *totals, tokens.sum() / time, mfu @ seconds / time, wait @ seconds / time, rates
    )
