"""Line and bar charts over steps, in SVG.

Coordinates are percentages, so a chart stretches to any width while its text keeps its size.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from ernie_jax.report.history import Point
from ernie_jax.report.markup import tag

_COLUMNS = 150
_MAX_TICK_GAPS = 6


class Line(NamedTuple):
    name: str
    colour: str
    points: Sequence[Point]
    best: Point | None = None
    chance: float | None = None
    boundaries: Sequence[int] = ()


class Bar(NamedTuple):
    start: int
    end: int
    share: float  # The fraction of the lane's height that it fills.
    title: str
    done: bool = True


class Axis(NamedTuple):
    """A linear scale from values to percentages, with `start` at the left or at the top."""

    start: float
    end: float

    def at(self, value: float) -> float:
        return round(100 * (value - self.start) / (self.end - self.start), 2)

    def percent(self, value: float) -> str:
        return f"{self.at(value):g}%"

    def ticks(self, min_gap: float = 0) -> list[float]:
        low, high = sorted(self)
        rough = max((high - low) / _MAX_TICK_GAPS, min_gap)
        power = 10 ** math.floor(math.log10(rough))
        gap = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
        return [gap * n for n in range(math.ceil(low / gap), math.floor(high / gap) + 1)]


def abbreviate(number: float) -> str:
    """Abbreviates a number, as in 1.5k or 20M."""
    number = float(f"{number:.3g}")
    for size, suffix in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if number >= size:
            return f"{number / size:g}{suffix}"
    return f"{number:g}"


def plot(
    title: str,
    x: Axis,
    lines: Sequence[Line],
    label: Callable[[float], str],
    from_zero: bool = False,
) -> Element:
    """Draws a line chart. With `from_zero`, its vertical axis starts at zero."""
    values = [point.value for line in lines for point in line.points]
    values += [line.chance for line in lines if line.chance is not None]
    low, high = 0 if from_zero else min(values), max(values)
    margin = 0.07 * max(high - low, 0.01 * abs(high), 0.001)
    y = Axis(high + margin, 0 if from_zero else low - margin)
    return tag(
        "svg.plot",
        (
            [_horizontal_line("grid", y, tick), tag("text.y", label(tick), x=-8, y=y.percent(tick))]
            for tick in y.ticks()
        ),
        (
            tag("line.boundary", x1=x.percent(step), x2=x.percent(step), y2="100%", style=colour)
            for step, colour in _markers(lines, lambda line: line.boundaries)
        ),
        (
            _horizontal_line("chance", y, chance, colour)
            for chance, colour in _markers(
                lines, lambda line: [] if line.chance is None else [line.chance]
            )
        ),
        (_line(line, x, y, label) for line in lines),
        role="img",
        aria_label=title,
    )


def lane(x: Axis, bars: Sequence[Bar], colour: str) -> Element:
    def draw(bar: Bar) -> Element:
        geometry = {"x": x.percent(bar.start), "width": x.percent(x.start + bar.end - bar.start)}
        height = round(max(100 * bar.share, 10 if bar.share else 0))  # A sliver must still show.
        return tag(
            "g" if bar.done else "g.planned",
            tag("title", bar.title),
            tag("rect.track", height="100%", **geometry),
            tag("rect.bar", y=f"{100 - height}%", height=f"{height}%", **geometry),
            tag("line.gap", x1=geometry["x"], x2=geometry["x"], y2="100%") if bar.start else None,
        )

    return tag("svg.lane", map(draw, bars), style=colour_style(colour))


def step_axis(x: Axis, labels: Sequence[tuple[float, str]] | None = None) -> Element:
    """Draws the labels of the step axis, which by default are round numbers."""
    if labels is None:
        labels = [(tick, abbreviate(tick)) for tick in x.ticks(min_gap=1)]
    return tag("svg.ruler", (tag("text", text, x=x.percent(at), y=14) for at, text in labels))


def colour_style(colour: str) -> str:
    return f"color:{colour}"


def _markers(
    lines: Sequence[Line], positions: Callable[[Line], Sequence[float]]
) -> Iterator[tuple[float, str | None]]:
    """Yields each position once, with a line's colour if only that one of several has it."""
    for position in sorted({position for line in lines for position in positions(line)}):
        owners = [line for line in lines if position in positions(line)]
        yield position, colour_style(owners[0].colour) if len(owners) == 1 < len(lines) else None


def _horizontal_line(kind: str, y: Axis, value: float, style: str | None = None) -> Element:
    return tag(f"line.{kind}", x2="100%", y1=y.percent(value), y2=y.percent(value), style=style)


def _line(line: Line, x: Axis, y: Axis, label: Callable[[float], str]) -> Element:
    def dot(kind: str, point: Point, radius: float) -> Element:
        title = f"{line.name}, {kind}: {label(point.value)} at step {point.step:,.0f}"
        geometry = {"cx": x.percent(point.step), "cy": y.percent(point.value)}
        return tag(f"circle.{kind}", tag("title", title), r=radius, **geometry)

    path = " ".join(f"{x.at(step):g},{y.at(value):g}" for step, value in _downsample(line.points))
    stretched = {"viewBox": "0 0 100 100", "preserveAspectRatio": "none"}
    return tag(
        "g",
        tag("svg", tag("polyline", tag("title", line.name), points=path), **stretched),
        line.best and dot("best", line.best, 4.5),
        dot("latest", line.points[-1], 2),
        style=colour_style(line.colour),
    )


def _downsample(points: Sequence[Point]) -> list[Point]:
    """Keeps the end points and each column's extremes, so that no spike is lost."""
    values, kept = np.array([point.value for point in points]), {0, len(points) - 1}
    for column in np.array_split(np.arange(len(points)), min(_COLUMNS, len(points))):
        kept |= {column[values[column].argmin()], column[values[column].argmax()]}
    return [points[index] for index in sorted(kept)]
