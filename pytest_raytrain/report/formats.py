"""The report files. Each has a form for the end of a run, and one that grows test by test."""

import html
import json
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from pytest_raytrain.gate.overall import part_of, pooled
from pytest_raytrain.model.measurement import TIME_UNITS
from pytest_raytrain.model.result import FORMAT, Figures, Result, flattened
from pytest_raytrain.report import markdown, run


@dataclass(frozen=True, kw_only=True)
class Format:
    render: Callable[[Sequence[Result], bool], str]
    """It takes all the results and whether the run was complete, and returns the final report."""
    opening: str
    entries: Callable[[Result], list[str]]
    separator: str = ""
    closing: str = ""


def json_parts(results: Iterable[Result], *, complete: bool) -> Iterator[str]:
    """Yields the text of a result file, and holds only one result at a time."""
    yield f'{{\n  "format": {FORMAT},\n  "complete": {json.dumps(complete)},\n  "results": ['
    parts = []
    for place, result in enumerate(results):
        parts.append(part_of(result))
        text = json.dumps(flattened(result), indent=2, allow_nan=False)
        yield ("," if place else "") + f"\n{text}".replace("\n", "\n    ")
    overall = pooled([part for part in parts if part])
    yield f'\n  ],\n  "overall": {json.dumps(overall.model_dump() if overall else None)}\n}}\n'


def _release(results: Sequence[Result], succeeded: bool) -> str:
    """Renders the file of Ray's release tests. A run has `succeeded` if nothing in it failed."""
    metrics = [metric for result in results for metric in _release_metrics(result)]
    success = succeeded and bool(metrics) and not run.fails_overall(results)
    return json.dumps({"success": int(success), "perf_metrics": metrics}, indent=2) + "\n"


def _release_metrics(result: Result) -> Iterator[dict[str, object]]:
    for name, value, kind in _rates_and_durations(result.figures):
        yield {
            "perf_metric_name": f"{result.test}:{name}",
            "perf_metric_value": value,
            "perf_metric_type": kind,
        }


def _rates_and_durations(figures: Figures) -> Iterator[tuple[str, float, str]]:
    if figures.rows_per_s is not None:
        yield f"{figures.unit}_per_s", figures.rows_per_s, "THROUGHPUT"
    for name, metric in figures.metrics.items():
        _, slash, divisor = metric.unit.rpartition("/")
        if metric.better == "higher" and slash and divisor in TIME_UNITS:
            yield name, metric.value, "THROUGHPUT"
        elif metric.better == "lower" and metric.unit in TIME_UNITS:
            yield name, metric.value, "LATENCY"


def _html(results: Sequence[Result], complete: bool) -> str:
    # Under `-W error`, an older matplotlib's warnings about its own imports would cost the report.
    with warnings.catch_warnings(action="ignore"):
        from pytest_raytrain.report.html import render

        return render(results, complete)


JSON = Format(
    render=lambda results, complete: "".join(json_parts(results, complete=complete)),
    opening=f'{{"format": {FORMAT}, "complete": false, "results": [\n',
    entries=lambda result: [json.dumps(flattened(result))],
    separator=",\n",
    closing="\n]}\n",
)
RELEASE = Format(
    render=_release,
    opening='{"success": 0, "perf_metrics": [\n',
    entries=lambda result: list(map(json.dumps, _release_metrics(result))),
    separator=",\n",
    closing="\n]}\n",
)
MARKDOWN = Format(
    render=markdown.render,
    opening=f"## {run.TITLE}\n\n**{run.INCOMPLETE}**\n",
    entries=lambda result: [f"\n{markdown.fenced(run.alone(result))}\n"],
)
HTML = Format(
    render=_html,
    opening=f'<!doctype html>\n<meta charset="utf-8">\n'
    f"<title>{run.TITLE}</title>\n<p>{run.INCOMPLETE}</p>\n",
    entries=lambda result: [f"<pre>{html.escape(run.alone(result))}</pre>\n"],
)
