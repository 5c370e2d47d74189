"""The HTML report's charts, each as the text of an SVG."""

import contextlib
import io
import itertools
import math
import warnings
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from pytest_raytrain.model.figures import all_rounds, counted_rounds, rate
from pytest_raytrain.model.measurement import PARTS
from pytest_raytrain.model.result import Result, StageResult
from pytest_raytrain.report.html.axes import Axis
from pytest_raytrain.report.ranking import case_name, rate_in_turns
from pytest_raytrain.report.trends import label
from pytest_raytrain.results.history import Series
from pytest_raytrain.text import duration_scale, number, plain_text, shortened

_WIDTH = 10.5
_GREY, _BLUE, _RED, _GREEN, _AMBER = "#8c959f", "#0969da", "#cf222e", "#1a7f37", "#bf8700"
_VERDICTS = {"regressed": _RED, "ok": _GREEN, "improved": _GREEN}
_KINDS = {
    "start-up": "#bc4c00",
    "reading": _BLUE,
    "preprocessing": "#8250df",
    "consumer": "#1b7c83",
}
_PARTS = dict(zip(PARTS, (_RED, "#fb8f44", "#8250df", _BLUE, "#eac54f"), strict=True))
_MOST_STAGES = 9
_STYLE: dict[Any, Any] = {
    "figure.constrained_layout.use": True,
    "svg.fonttype": "none",  # Text stays text, which the browser draws and can search.
    "text.parse_math": False,  # A dollar sign in a name is no formula.
    "font.size": 9,
    "lines.markersize": 4,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.axisbelow": True,
    "grid.color": "#eaeef2",
    "legend.frameon": False,
}


@contextlib.contextmanager
def drawing() -> Iterator[None]:
    """Uses our style, and hides the warnings of missing glyphs, which the browser supplies."""
    with style.context(["default", _STYLE]), warnings.catch_warnings(action="ignore"):
        yield


def changes(results: Sequence[Result], names: Sequence[str], most: int) -> str | None:
    """Draws the change and its interval for the first `most` results that have one."""
    compared = [
        (shortened(name.split("::", 1)[-1], 70), result.decision)
        for result, name in zip(results, names, strict=True)
        if result.decision.interval
    ]
    if not compared:
        return None
    labels, decisions = zip(*compared[:most], strict=True)
    axes = _rows(labels)
    for row, decision in enumerate(decisions):
        colour, tolerance = _VERDICTS.get(decision.verdict, _AMBER), decision.tolerance or 0
        axes.barh(row, 2 * tolerance, height=0.9, left=-tolerance, color="#eaeef2")
        axes.plot(decision.interval, [row, row], color=colour, linewidth=2)
        axes.plot([decision.change or 0], [row], "o", color=colour, markersize=6)
    axes.axvline(0, color=_GREY, linewidth=0.8)
    # One wild interval must not squeeze the others flat.
    ends = [end for decision in decisions for end in decision.interval]
    right = min(max(ends), max(1.0, *(1.1 * (decision.change or 0) for decision in decisions)))
    axes.set_xlim(min(-0.15, *ends) - 0.05, max(0.15, right) + 0.05)
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.set_xlabel("Change, with its 90% interval. The band is the tolerance.")
    return _svg(axes)


def rounds_and_stages(result: Result) -> str:
    if result.diagnosis.stages:
        left, right = Figure((_WIDTH, 2.9)).subplots(ncols=2, width_ratios=[5, 4])
        _stages(right, result.diagnosis.stages, result.figures.unit)
    else:
        left = Figure((_WIDTH, 2.2)).subplots()
    _rounds(left, result)
    return _svg(left)


def _rounds(axes: Axes, result: Result) -> None:
    measurement, baseline = result.observed.measurement, result.decision.baseline
    assert measurement
    places = itertools.count(1)

    def draw(label: str, rates: Sequence[float], colour: str, mean: float | None = None) -> None:
        if xs := [next(places) for _ in rates]:
            axes.plot(xs, rates, "o" if mean else "x", color=colour, label=label)
            if mean:
                axes.hlines(mean, xs[0] - 0.4, xs[-1] + 0.4, colour, linewidth=1)

    if baseline:
        draw("baseline", baseline.round_rates, _GREY, baseline.rows_per_s)
    counted = counted_rounds(measurement)
    colour = _RED if result.decision.verdict == "regressed" else _BLUE
    draw("now", [rate([round_]) for round_ in counted], colour, result.figures.rows_per_s)
    uncounted = [round_ for round_ in all_rounds(measurement) if round_ not in counted]
    draw("in slices", [rate([round_]) for round_ in uncounted if round_.sliced], colour)
    draw("disturbed", [rate([round_]) for round_ in uncounted if not round_.sliced], _AMBER)
    axes.set(title="Rounds, as measured", xticks=[])
    _rate_axis(axes, result.figures.unit)
    axes.legend(loc="lower left", ncols=3)


def _stages(axes: Axes, stages: dict[str, StageResult], unit: str) -> None:
    sizes = {name: max(stage.s_per_row, stage.baseline or 0) for name, stage in stages.items()}
    largest = sorted(sizes, key=lambda name: -sizes[name])[:_MOST_STAGES]
    shown = {name: stage for name, stage in stages.items() if name in largest}
    factor, time_unit = duration_scale(max(sizes.values()))
    has_baseline = any(stage.baseline is not None for stage in shown.values())
    for row, stage in enumerate(shown.values()):
        if has_baseline:
            axes.barh(row - 0.24, (stage.baseline or 0) * factor, height=0.24, color="#afb8c1")
        value, middle = stage.s_per_row * factor, row + 0.12 if has_baseline else row
        bar = axes.barh(middle, value, height=0.48)
        bar[0].set(color=_KINDS[stage.kind])
        axes.bar_label(bar, [number(value) if value >= 0.01 else "<0.01"], padding=3, fontsize=8)
    axes.set_yticks(range(len(shown)), [shortened(name, 30) for name in shown])
    for tick, stage in zip(axes.get_yticklabels(), shown.values(), strict=True):
        tick.set_color(_KINDS[stage.kind])
    axes.invert_yaxis()
    axes.margins(x=0.15)
    title = f"Stages, in {time_unit} {'a row' if unit == 'rows' else 'each'}"
    axes.set_title(f"{title}; grey is the baseline" if has_baseline else title)


def along(parameters: Sequence[Axis]) -> str:
    """Draws the throughput along each parameter of one test function."""
    columns = min(3, len(parameters))
    rows = math.ceil(len(parameters) / columns)
    figure = Figure((_WIDTH, 2.7 * rows))
    for place, axis in enumerate(parameters, 1):
        axes = figure.add_subplot(rows, columns, place)
        for x, value in enumerate(axis.values):
            mean = fmean(rates[value] for rates in axis.series if value in rates)
            axes.bar(x, mean, width=0.6, color="#ddf4ff")
        for rates in axis.series:
            points = [(x, rates[value]) for x, value in enumerate(axis.values) if value in rates]
            axes.plot(*zip(*points, strict=True), "o-", color=_BLUE, linewidth=0.7)
        labels = [shortened(value, 22) for value in axis.values]
        axes.set_xticks(range(len(labels)), labels)
        if sum(map(len, labels)) > 100 / columns:
            axes.set_xticklabels(labels, rotation=25, ha="right")
        axes.set_title(shortened(axis.name, 40))
        _rate_axis(axes, axis.unit)
    return _svg(axes)


def sweep(ranked: Sequence[Result]) -> str:
    """Draws a bar for each case, best first."""
    axes = _rows([f"{shortened(case_name(case), 60)}  #{case.rank}" for case in ranked])
    best_rate, unit = ranked[0].figures.rows_per_s or 0.0, ranked[0].figures.unit
    for row, case in enumerate(ranked):
        assert case.ranking
        colour = "#aceebb" if case.rank == 1 else "#ddf4ff"
        axes.barh(row, rate_in_turns(case, ranked[0]), height=0.7, color=colour)
        ends = [best_rate * (1 + end) for end in case.ranking.interval or ()]
        axes.plot(ends, [row] * len(ends), color=_BLUE, linewidth=2)
    axes.axvline(best_rate, color=_GREY, linewidth=0.8)
    axes.set_xlim(0, 1.25 * best_rate)
    axes.xaxis.set_major_formatter(lambda value, _: number(value))
    axes.set_xlabel(f"{shortened(unit, 20)}/s, with the 90% interval against the best")
    return _svg(axes)


def timeline(recoveries: Sequence[dict[str, Any]]) -> str:
    """Draws a bar for each fit under faults."""
    figure = Figure((_WIDTH, 1.5 + 0.5 * len(recoveries)))
    axes = figure.subplots()
    legend: dict[str, Any] = {}
    for row, fit in enumerate(recoveries):
        legend["training"] = axes.barh(row, fit["seconds"], height=0.5, color="#aceebb")
        for fault in fit["faults"]:
            parts = [("held up", fault["recovery_s"], _GREY)]
            if fault["restarted"]:
                parts = [(name, fault[f"{name}_s"], colour) for name, colour in _PARTS.items()]
            start = fault["at_s"]
            for name, seconds, colour in parts:
                legend[name] = axes.barh(row, seconds, height=0.5, left=start, color=colour)
                start += seconds
            mark = (fault["at_s"], row - 0.33)
            axes.plot(*mark, "v", color="black", markersize=5)
            if len(fit["faults"]) <= 4:
                text = shortened(fault["fault"], 50)
                axes.annotate(text, mark, xytext=(6, -2), textcoords="offset points", fontsize=8)
    axes.set_yticks(range(len(recoveries)), [f"fit {row + 1}" for row in range(len(recoveries))])
    axes.set(title="Recovery", xlabel="Seconds", ylim=(len(recoveries) - 0.6, -0.65))
    figure.legend(legend.values(), legend, loc="outside upper right", ncols=len(legend))
    return _svg(axes)


def history(series: Series) -> str:
    """Draws a dot for each run, and a line for each level between two steps."""
    axes, trend = Figure((_WIDTH, 2.4)).subplots(), series.trend
    colour = _RED if trend.drifted else _BLUE
    axes.plot(trend.rates, ".", color=_GREY)
    edges = [-0.5, *(level.end - 0.5 for level in trend.levels)]
    axes.stairs([level.rate for level in trend.levels], edges, baseline=None, color=colour, lw=1.6)
    limit, text = trend.best.rate * (1 - series.tolerance), "the best, less the tolerance"
    axes.axhline(limit, color=_AMBER, linestyle="--", linewidth=1)
    axes.annotate(text, (edges[0], limit), xytext=(2, 2), textcoords="offset points", color=_AMBER)
    starts = [level.start for level in trend.levels]
    labels = [plain_text(label(series.points[start]))[:10] for start in starts]
    axes.set_xticks(starts, labels, rotation=45, ha="right")
    axes.set_ylabel(plain_text(f"{series.unit}/s"))
    axes.yaxis.set_major_formatter(lambda value, _: number(value))
    axes.grid(axis="x")
    return _svg(axes)


def _rows(labels: Sequence[str]) -> Axes:
    """Returns an empty chart with a row for each label, from the top."""
    axes = Figure((_WIDTH, 0.9 + 0.28 * len(labels))).subplots()
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    return axes


def _rate_axis(axes: Axes, unit: str) -> None:
    axes.set(ylabel=f"{shortened(unit, 20)}/s", ylim=(0, axes.get_ylim()[1] * 1.05))
    axes.yaxis.set_major_locator(MaxNLocator(5))
    axes.yaxis.set_major_formatter(lambda value, _: number(value))
    axes.grid(axis="y")


def _svg(axes: Axes) -> str:
    """Returns the whole figure that these axes belong to, without the XML declaration."""
    assert isinstance(axes.figure, Figure)
    text, no_metadata = io.StringIO(), dict.fromkeys(["Creator", "Date", "Format", "Type"])
    axes.figure.savefig(text, format="svg", metadata=no_metadata)
    return "<svg" + text.getvalue().partition("<svg")[2]
