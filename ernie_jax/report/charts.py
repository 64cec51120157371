"""Lines and bars over steps, in SVG.

Places are percentages, so a chart stretches to any width while its text keeps its size.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from ernie_jax.report.history import Point
from ernie_jax.report.markup import tag

_COLUMNS = 150
_MOST_GAPS = 6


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
    share: float  # Of the lane's height.
    title: str
    done: bool = True


class Axis(NamedTuple):
    """`start` is at the left, or the top."""

    start: float
    end: float

    def at(self, value: float) -> float:
        return round(100 * (value - self.start) / (self.end - self.start), 2)

    def percent(self, value: float) -> str:
        return f"{self.at(value):g}%"

    def ticks(self, least_gap: float = 0) -> list[float]:
        low, high = sorted(self)
        rough = max((high - low) / _MOST_GAPS, least_gap)
        power = 10 ** math.floor(math.log10(rough))
        gap = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
        return [gap * n for n in range(math.ceil(low / gap), math.floor(high / gap) + 1)]


def short(number: float) -> str:
    """Such as 1.5k or 20M."""
    number = float(f"{number:.3g}")
    for size, suffix in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if number >= size:
            return f"{number / size:g}{suffix}"
    return f"{number:g}"


def plot(
    title: str, x: Axis, lines: Sequence[Line], label: Callable[[float], str], zero: bool = False
) -> Element:
    """With `zero`, the vertical axis starts there."""
    values = [point.value for line in lines for point in line.points]
    values += [line.chance for line in lines if line.chance is not None]
    low, high = 0 if zero else min(values), max(values)
    margin = 0.07 * max(high - low, 0.01 * abs(high), 0.001)
    y = Axis(high + margin, 0 if zero else low - margin)
    return tag(
        "svg.plot",
        (
            [_level("grid", y, tick), tag("text.y", label(tick), x=-8, y=y.percent(tick))]
            for tick in y.ticks()
        ),
        (
            tag("line.boundary", x1=x.percent(step), x2=x.percent(step), y2="100%", style=colour)
            for step, colour in _marks(lines, lambda line: line.boundaries)
        ),
        (
            _level("chance", y, chance, colour)
            for chance, colour in _marks(
                lines, lambda line: [] if line.chance is None else [line.chance]
            )
        ),
        (_line(line, x, y, label) for line in lines),
        role="img",
        aria_label=title,
    )


def lane(x: Axis, bars: Sequence[Bar], colour: str) -> Element:
    def draw(bar: Bar) -> Element:
        place = {"x": x.percent(bar.start), "width": x.percent(x.start + bar.end - bar.start)}
        height = round(max(100 * bar.share, 10 if bar.share else 0))  # A sliver must still show.
        return tag(
            "g" if bar.done else "g.planned",
            tag("title", bar.title),
            tag("rect.track", height="100%", **place),
            tag("rect.bar", y=f"{100 - height}%", height=f"{height}%", **place),
            tag("line.gap", x1=place["x"], x2=place["x"], y2="100%") if bar.start else None,
        )

    return tag("svg.lane", map(draw, bars), style=tint(colour))


def ruler(x: Axis, labels: Sequence[tuple[float, str]] | None = None) -> Element:
    """Labels along the steps; by default, round numbers."""
    if labels is None:
        labels = [(tick, short(tick)) for tick in x.ticks(least_gap=1)]
    return tag("svg.ruler", (tag("text", text, x=x.percent(at), y=14) for at, text in labels))


def tint(colour: str) -> str:
    return f"color:{colour}"


def _marks(
    lines: Sequence[Line], places: Callable[[Line], Sequence[float]]
) -> Iterator[tuple[float, str | None]]:
    """Each place once: in a line's colour if it is that line's alone among several."""
    for place in sorted({place for line in lines for place in places(line)}):
        owners = [line for line in lines if place in places(line)]
        yield place, tint(owners[0].colour) if len(owners) == 1 < len(lines) else None


def _level(kind: str, y: Axis, value: float, style: str | None = None) -> Element:
    return tag(f"line.{kind}", x2="100%", y1=y.percent(value), y2=y.percent(value), style=style)


def _line(line: Line, x: Axis, y: Axis, label: Callable[[float], str]) -> Element:
    def dot(kind: str, point: Point, radius: float) -> Element:
        title = f"{line.name}, {kind}: {label(point.value)} at step {point.step:,.0f}"
        place = {"cx": x.percent(point.step), "cy": y.percent(point.value)}
        return tag(f"circle.{kind}", tag("title", title), r=radius, **place)

    path = " ".join(f"{x.at(step):g},{y.at(value):g}" for step, value in _thin(line.points))
    stretched = {"viewBox": "0 0 100 100", "preserveAspectRatio": "none"}
    return tag(
        "g",
        tag("svg", tag("polyline", tag("title", line.name), points=path), **stretched),
        line.best and dot("best", line.best, 4.5),
        dot("latest", line.points[-1], 2),
        style=tint(line.colour),
    )


def _thin(points: Sequence[Point]) -> list[Point]:
    """The ends and each column's extremes, so that no spike is lost."""
    values, kept = np.array([point.value for point in points]), {0, len(points) - 1}
    for column in np.array_split(np.arange(len(points)), min(_COLUMNS, len(points))):
        kept |= {column[values[column].argmin()], column[values[column].argmax()]}
    return [points[index] for index in sorted(kept)]
