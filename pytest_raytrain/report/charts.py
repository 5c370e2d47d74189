"""The HTML report's charts, each as the text of an SVG."""

import contextlib
import io
import itertools
import warnings
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, PercentFormatter

from pytest_raytrain.gate.recovery import PARTS
from pytest_raytrain.model.figures import counted_rounds
from pytest_raytrain.model.result import Result
from pytest_raytrain.report.axes import Axis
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
    "svg.fonttype": "none",  # Text stays text, which the browser draws and can search.
    "text.parse_math": False,  # A dollar sign in a name is no formula.
    "font.size": 9,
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
    """Our style in place of the host's, and no warning of glyphs that the browser supplies."""
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def changes(results: Sequence[Result], names: Sequence[str]) -> str:
    """For results that have a change."""
    figure = _figure(0.9 + 0.28 * len(results))
    axes = figure.subplots()
    for row, result in enumerate(results):
        colour, tolerance = (
            _VERDICTS.get(result.decision.verdict or "", _AMBER),
            result.decision.tolerance or 0,
        )
        axes.barh(row, 2 * tolerance, 0.9, -tolerance, color="#eaeef2")
        axes.plot(result.decision.interval or [], [row, row], color=colour, linewidth=2)
        axes.plot([result.decision.change or 0], [row], "o", color=colour)
    axes.axvline(0, color=_GREY, linewidth=0.8)
    axes.set_yticks(range(len(results)), [shortened(name.split("::", 1)[-1], 70) for name in names])
    axes.set_ylim(len(results) - 0.4, -0.6)
    # One wild interval must not squeeze the others flat.
    ends = [end for result in results for end in result.decision.interval or ()]
    right = min(max(ends), max(1.0, *(1.1 * (result.decision.change or 0) for result in results)))
    axes.set_xlim(min(-0.15, *ends) - 0.05, max(0.15, right) + 0.05)
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.set_xlabel("Change, with its 90% interval. The band is the tolerance.")
    return _svg(figure)


def rounds_and_stages(result: Result) -> str:
    figure = _figure(2.9 if result.diagnosis.stages else 2.2)
    if result.diagnosis.stages:
        left, right = figure.subplots(1, 2, width_ratios=[5, 4])
        _stages(right, result)
    else:
        left = figure.subplots()
    _rounds(left, result)
    return _svg(figure)


def _rounds(axes: Axes, result: Result) -> None:
    assert result.observed.measurement
    places = itertools.count(1)

    def draw(rates: Sequence[float], label: str, colour: str, mean: float | None) -> None:
        if own := [next(places) for _ in rates]:
            axes.plot(own, rates, "o" if mean else "x", color=colour, markersize=4, label=label)
            if mean:
                axes.hlines(mean, own[0] - 0.4, own[-1] + 0.4, colour, linewidth=1)

    if result.decision.baseline:
        draw(
            result.decision.baseline.round_rates,
            "baseline",
            _GREY,
            result.decision.baseline.rows_per_s,
        )
    counted = counted_rounds(result.observed.measurement)
    colour = _RED if result.decision.verdict == "regressed" else _BLUE
    draw([one.rows / one.seconds for one in counted], "now", colour, result.figures.rows_per_s)
    rest = [
        one for run in result.observed.measurement.runs for one in run.rounds if one not in counted
    ]
    draw([one.rows / one.seconds for one in rest if one.sliced], "in slices", colour, None)
    draw([one.rows / one.seconds for one in rest if not one.sliced], "disturbed", _AMBER, None)
    axes.set(title="Rounds, as measured", xticks=[])
    _rate_axis(axes, result.figures.unit)
    axes.legend(loc="lower left", ncols=3)


def _stages(axes: Axes, result: Result) -> None:
    size = {
        name: max(one.s_per_row, one.baseline or 0) for name, one in result.diagnosis.stages.items()
    }
    largest = sorted(size, key=lambda name: -size[name])[:_MOST_STAGES]
    shown = {name: stage for name, stage in result.diagnosis.stages.items() if name in largest}
    factor, unit = duration_scale(max(size.values()))
    paired = any(stage.baseline is not None for stage in shown.values())
    for row, stage in enumerate(shown.values()):
        if paired:
            axes.barh(row - 0.24, (stage.baseline or 0) * factor, 0.24, color="#afb8c1")
        bar = axes.barh(row + 0.12 * paired, stage.s_per_row * factor, 0.48)
        bar[0].set(color=_KINDS[stage.kind])
        value = stage.s_per_row * factor
        axes.bar_label(bar, [number(value) if value >= 0.01 else "<0.01"], padding=3, fontsize=8)
    axes.set_yticks(range(len(shown)), [shortened(name, 30) for name in shown])
    for tick, stage in zip(axes.get_yticklabels(), shown.values(), strict=True):
        tick.set_color(_KINDS[stage.kind])
    axes.invert_yaxis()
    axes.margins(x=0.15)
    each = "a row" if result.figures.unit == "rows" else "each"
    axes.set_title(f"Stages, in {unit} {each}" + "; grey is the baseline" * paired)


def along(parameters: Sequence[Axis]) -> str:
    columns = min(3, len(parameters))
    rows = -(-len(parameters) // columns)
    figure = _figure(2.7 * rows)
    for place, axis in enumerate(parameters, 1):
        axes = figure.add_subplot(rows, columns, place)
        means = [fmean(one[value] for one in axis.series if value in one) for value in axis.values]
        axes.bar(range(len(means)), means, 0.6, color="#ddf4ff")
        for series in axis.series:
            points = [(x, series[value]) for x, value in enumerate(axis.values) if value in series]
            axes.plot(*zip(*points, strict=True), "o-", color=_BLUE, markersize=4, linewidth=0.7)
        labels = [shortened(value, 22) for value in axis.values]
        slant: dict[str, Any] = {"rotation": 25, "ha": "right"}
        crowded = sum(map(len, labels)) > 100 / columns
        axes.set_xticks(range(len(labels)), labels, **(slant if crowded else {}))
        axes.set_title(shortened(axis.name, 40))
        _rate_axis(axes, axis.unit)
    return _svg(figure)


def sweep(ranked: Sequence[Result]) -> str:
    """A bar for each case, best first."""
    figure = _figure(0.9 + 0.28 * len(ranked))
    axes, best = figure.subplots(), ranked[0].figures.rows_per_s or 0.0
    for row, result in enumerate(ranked):
        assert result.ranking
        colour = "#aceebb" if result.rank == 1 else "#ddf4ff"
        axes.barh(row, rate_in_turns(result, ranked[0]), 0.7, color=colour)
        ends = [best * (1 + end) for end in result.ranking.interval or ()]
        axes.plot(ends, [row] * len(ends), color=_BLUE, linewidth=2)
    axes.axvline(best, color=_GREY, linewidth=0.8)
    names = [f"{shortened(case_name(result), 60)}  #{result.rank}" for result in ranked]
    axes.set_yticks(range(len(ranked)), names)
    axes.set(ylim=(len(ranked) - 0.4, -0.6), xlim=(0, 1.25 * best))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: number(value)))
    axes.set_xlabel(
        f"{shortened(ranked[0].figures.unit, 20)}/s, with the 90% interval against the best"
    )
    return _svg(figure)


def timeline(recoveries: Sequence[dict[str, Any]]) -> str:
    """A bar for each fit under faults."""
    figure = _figure(1.5 + 0.5 * len(recoveries))
    axes = figure.subplots()
    legend: dict[str, Any] = {}
    for row, fit in enumerate(recoveries):
        legend["training"] = axes.barh(row, fit["seconds"], 0.5, color="#aceebb")
        for fault in fit["faults"]:
            parts = [(name, fault[f"{name}_s"], colour) for name, colour in _PARTS.items()]
            start = fault["at_s"]
            for name, seconds, colour in (
                parts if fault["restarted"] else [("held up", fault["recovery_s"], _GREY)]
            ):
                legend[name] = axes.barh(row, seconds, 0.5, start, color=colour)
                start += seconds
            axes.plot([fault["at_s"]], [row - 0.33], "v", color="black", markersize=5)
            if len(fit["faults"]) <= 4:
                label, at = shortened(fault["fault"], 50), (fault["at_s"], row - 0.33)
                axes.annotate(label, at, (6, -2), textcoords="offset points", fontsize=8)
    axes.set_yticks(range(len(recoveries)), [f"fit {n + 1}" for n in range(len(recoveries))])
    axes.set(title="Recovery", xlabel="Seconds", ylim=(len(recoveries) - 0.6, -0.65))
    figure.legend(legend.values(), legend, loc="outside upper right", ncols=len(legend))
    return _svg(figure)


def _rate_axis(axes: Axes, unit: str) -> None:
    axes.set(ylabel=f"{shortened(unit, 20)}/s", ylim=(0, axes.get_ylim()[1] * 1.05))
    axes.yaxis.set_major_locator(MaxNLocator(5))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: number(value)))
    axes.grid(axis="y")


def _figure(height: float) -> Figure:
    return Figure(figsize=(_WIDTH, height), layout="constrained")


def trend(series: Series) -> str:
    found, figure = series.trend, Figure((_WIDTH, 2.4), layout="constrained")
    axes, colour = figure.subplots(), _RED if found.drifted else _BLUE
    axes.plot(found.rates, ".", color=_GREY, markersize=4)
    edges = [-0.5, *(level.end - 0.5 for level in found.levels)]
    axes.stairs([level.rate for level in found.levels], edges, baseline=None, color=colour, lw=1.6)
    limit = found.best.rate * (1 - series.tolerance)
    axes.axhline(limit, color=_AMBER, linestyle="--", linewidth=1)
    axes.annotate(
        "the best, less the tolerance",
        (edges[0], limit),
        (2, 2),
        textcoords="offset points",
        color=_AMBER,
    )
    starts = [level.start for level in found.levels]
    axes.set_xticks(
        starts,
        [plain_text(label(series.points[at]))[:10] for at in starts],
        rotation=45,
        ha="right",
    )
    axes.set_ylabel(plain_text(f"{series.unit}/s"))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: number(value)))
    axes.grid(axis="x")
    return _svg(figure)


def _svg(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(
        text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
    )
    return "<svg" + text.getvalue().partition("<svg")[2]
