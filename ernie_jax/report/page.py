"""The report's HTML page, with its sections in order from the top."""

import math
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from importlib import resources
from typing import NamedTuple
from xml.etree.ElementTree import Element

from ernie_jax.report import charts
from ernie_jax.report.charts import Axis, Bar, Line
from ernie_jax.report.history import ACCURACY, LOSS, Curve, History, Measure, Span
from ernie_jax.report.markup import Content, tag, to_html

SIGNATURE = b"<!doctype html>\n<!-- Written by ernie-jax report, which may replace it. -->\n"

# Okabe and Ito's palette, which colour-blind readers can tell apart.
_COLOURS = ("#1a82c4", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
# The smallest drop that fills a bar, so that noise alone does not look like a collapse.
_FULL_BAR = {ACCURACY: 0.05, LOSS: 0.25}


class Run(NamedTuple):
    history: History
    colour: str

    def label(self) -> Element:
        return tag("span.run", tag("i", style=charts.colour_style(self.colour)), self.history.name)

    def boundaries(self) -> list[int]:
        return [span.start for span in self.history.spans[1:] if span.done]


def render(histories: Sequence[History]) -> bytes:
    runs = [Run(history, _colour(number)) for number, history in enumerate(histories)]
    title = histories[0].name if len(runs) == 1 else f"{len(runs)} runs compared"
    policy = "default-src 'none'; style-src 'unsafe-inline'"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("title", f"{title} · ernie-jax report"),
        tag("style", resources.files(__package__).joinpath("page.css").read_text("utf-8")),
    )
    written = f"ernie-jax report · {datetime.now().astimezone():%Y-%m-%d %H:%M %Z}"
    body = tag(
        "body",
        tag("header", tag("h1", title), tag("p", written)),
        _overview(runs),
        _schedules(runs),
        _scores(runs),
        _throughput(runs),
    )
    return SIGNATURE + to_html(tag("html", head, body, lang="en"))


def _overview(runs: Sequence[Run]) -> Element:
    def row(run: Run) -> list[Content]:
        history, folder = run.history, run.history.folder
        step, last = history.step, history.last_step
        return [
            run.label(),
            f"{step:,}, finished" if step == last else f"{step:,} of {last:,}",
            f"{_count(folder.encoder.layers, 'layer')} of {folder.encoder.width:,}",
            f"{_count(folder.manifest['batch_size'], 'row')} of {folder.manifest['seq_len']:,}",
            charts.abbreviate(history.throughput.tokens),
            str(timedelta(seconds=round(history.throughput.seconds))),
        ]

    return _table(("Run", "Steps", "Model", "Batch", "Tokens", "Training time"), map(row, runs))


def _schedules(runs: Sequence[Run]) -> Element:
    note = "A bar's height is the task's share of that stage's steps."
    if any(run.history.step < run.history.last_step for run in runs):
        note += " Pale bars are still to come."
    return _section("Schedule", note, tag("div.cards.wide", map(_schedule, runs)))


def _schedule(run: Run) -> Element:
    history, x = run.history, _step_scale(run.history.last_step)
    rows: list[Content] = []
    for task in history.tasks:
        bars = [_bar(span, span.steps[task]) for span in history.spans]
        total = tag("small", f"{sum(span.steps[task] for span in history.spans):,}")
        rows += [tag("p", tag("span", task.replace("+", " + ")), total)]
        rows += [charts.lane(x, bars, run.colour)]
    return tag(
        "figure.schedule", tag("h3", run.label()), _stages(history, x), rows, charts.step_axis(x)
    )


def _stages(history: History, x: Axis) -> Element:
    """Draws the number of each stage that is wide enough for a label."""
    starts = {span.stage: span.start for span in reversed(history.spans)}
    labels = []
    for stage, end in {span.stage: span.end for span in history.spans}.items():
        if (width := x.at(end - starts[stage])) > 2.5:
            labels.append(
                ((starts[stage] + end) / 2, f"stage {stage}" if width > 16 else f"{stage}")
            )
    return charts.step_axis(x, labels)


def _bar(span: Span, steps: int) -> Bar:
    total = span.steps.total()
    title = f"Stage {span.stage}: {steps:,} of {total:,} steps{'' if span.done else ' to come'}"
    return Bar(span.start, span.end, steps / total, title, span.done)


def _scores(runs: Sequence[Run]) -> Element:
    """Draws every measure. The style sheet shows only the one that the reader selects."""
    if not any(curves for run in runs for curves in run.history.curves.values()):
        return _section("Held-out scores", "None yet. They come every EVAL_EVERY steps.")
    objectives = list(dict.fromkeys(name for run in runs for name in run.history.objectives))
    switch = tag(
        "div.switch",
        tag("label", tag("input", type="radio", name="by", id="accuracy", checked=""), "Accuracy"),
        tag("label", tag("input", type="radio", name="by", id="loss"), "Loss"),
    )
    views = (
        tag(f"div.{m.name}", _curves(runs, objectives, m), _forgetting(runs, objectives, m))
        for m in (ACCURACY, LOSS)
    )
    return tag("div.scores", switch, views)


def _curves(runs: Sequence[Run], objectives: Sequence[str], measure: Measure) -> Element:
    note = "By step. The strips under a chart show when its objective was trained, and how much."
    settings = [run.history.folder.manifest for run in runs]
    if len({(str(s["corpus"]), s["seq_len"], s["batch_size"]) for s in settings}) > 1:
        note += " These runs differ in corpus or batch, so they are scored on different examples."
    keys = {"chance": "guessing", "boundary": "new stage", "best": "best"}
    legend = tag(
        "p.legend",
        (run.label() for run in runs),
        (tag("span", tag(f"b.{kind}"), text) for kind, text in keys.items()),
    )
    cards = tag("div.cards", (_objective(runs, name, measure) for name in objectives))
    return _section(f"Held-out {measure.name}", note, legend, cards)


def _objective(runs: Sequence[Run], objective: str, measure: Measure) -> Element:
    x, lines, lanes = _step_scale(max(run.history.step for run in runs)), [], []
    for run, curve in _scored(runs, objective, measure):
        history = run.history
        lines.append(
            Line(history.name, run.colour, curve.points, curve.best, curve.chance, run.boundaries())
        )
        bars = [_bar(s, history.steps_of(objective, s)) for s in history.spans if s.done]
        lanes.append(charts.lane(x, bars, run.colour))
    if not lines:
        return tag("figure", tag("h3", objective), tag("p.note", "No scores yet."))

    def label(value: float) -> str:
        return f"{100 * value:.4g}%" if measure == ACCURACY else f"{value:.4g}"

    plot = charts.plot(f"Held-out {measure.name} of {objective}", x, lines, label)
    return tag("figure", tag("h3", objective), tag("div.chart", plot, lanes, charts.step_axis(x)))


def _forgetting(runs: Sequence[Run], objectives: Sequence[str], measure: Measure) -> Element:
    scored = {name: list(_scored(runs, name, measure)) for name in objectives}
    drops = (c.forgetting for pairs in scored.values() for _, c in pairs if c.beat_chance)
    full_bar = max([_FULL_BAR[measure], *drops])

    def score(value: float | None) -> str:
        return _number(value, ".1%" if measure == ACCURACY else ".3f")

    def row(objective: str, run: Run, curve: Curve) -> list[Content]:
        lost = f"{100 * curve.forgetting:.1f}" if measure == ACCURACY else score(curve.forgetting)
        length = f"{charts.colour_style(run.colour)};width:{curve.forgetting / full_bar:.1%}"
        bar = tag("i", style=length) if curve.beat_chance else tag("small", "never beat guessing")
        bounds = curve.intervals.get(curve.latest.step)
        return [
            objective,
            *([run.label()] if len(runs) > 1 else []),
            tag("span.lost", tag("b", lost), tag("span", bar)),
            score(curve.latest.value),
            *([" to ".join(map(score, bounds)) if bounds else "–"] if measure == ACCURACY else []),
            score(curve.best.value),
            f"{curve.best.step:,}",
            score(curve.chance),
            _number(curve.targets, ","),
        ]

    names = ["Objective", "Run"] if len(runs) > 1 else ["Objective"]
    lost = "Points lost" if measure == ACCURACY else "Rise in loss"
    latest = ["Latest", "95% interval"] if measure == ACCURACY else ["Latest"]
    header = [*names, lost, *latest, "Best", "Best at step", "Guessing", "Targets"]
    rows = (row(name, *pair) for name, pairs in scored.items() for pair in pairs)
    note = f"How far the latest {measure.name} is from the best. With few targets, some is noise."
    return _section("Forgetting", note, _table(header, rows, left=len(names) + 1))


def _throughput(runs: Sequence[Run]) -> Element:
    timed = [run for run in runs if run.history.throughput.rates]
    if not timed:
        return _section("Throughput", "Too few steps to tell yet.")
    x, lines = _step_scale(max(run.history.step for run in timed)), []
    rows: list[list[Content]] = []
    for run in timed:
        speed = run.history.throughput
        lines.append(Line(run.history.name, run.colour, speed.rates, boundaries=run.boundaries()))
        shares = (_number(share, ".1%") for share in (speed.mfu, speed.input_wait))
        rows.append([run.label(), f"{speed.tokens_per_second:,.0f}", *shares])
    plot = charts.plot("Tokens a second", x, lines, charts.abbreviate, from_zero=True)
    chart = tag("figure", tag("div.chart", plot, charts.step_axis(x)))
    table = _table(("Run", "Tokens/s", "MFU", "Input wait"), rows)
    note = "Real tokens a second, by step, without scoring and checkpoints."
    return _section("Throughput", note, tag("div.cards.wide", chart, table))


def _scored(runs: Sequence[Run], objective: str, measure: Measure) -> Iterator[tuple[Run, Curve]]:
    return ((run, curve) for run in runs if (curve := run.history.curve(objective, measure)))


def _section(title: str, note: str, *content: Content) -> Element:
    return tag("section", tag("h2", title), tag("p.note", note), content)


def _table(header: Sequence[str], rows: Iterable[Sequence[Content]], left: int = 1) -> Element:
    """Draws a table. The columns after the first `left` hold numbers, and align right."""

    def line(kind: str, cells: Sequence[Content]) -> Element:
        kinds = [kind] * left + [f"{kind}.number"] * (len(cells) - left)
        return tag("tr", map(tag, kinds, cells))

    return tag("div.table", tag("table", line("th", header), (line("td", row) for row in rows)))


def _step_scale(last: int) -> Axis:
    return Axis(0, max(last, 1))


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _number(value: float | None, spec: str) -> str:
    return "–" if value is None or math.isnan(value) else format(value, spec)


def _colour(number: int) -> str:
    # Steps of the golden angle never repeat a hue.
    return _COLOURS[number] if number < len(_COLOURS) else f"hsl({number * 137.5 % 360} 45% 50%)"
