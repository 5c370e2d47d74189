"""The report files. Each has a form for the end of a run, and one that grows test by test."""

import html
import json
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from pytest_raytrain.gate.overall import part_of, pooled
from pytest_raytrain.model.result import FORMAT, Result, flattened
from pytest_raytrain.report import markdown, release, run


@dataclass(frozen=True)
class Format:
    render: Callable[[Sequence[Result], bool], str]
    """All results, and whether the run was complete."""
    opening: str
    entries: Callable[[Result], list[str]]
    separator: str = ""
    closing: str = ""


def json_parts(results: Iterable[Result], complete: bool) -> Iterator[str]:
    """The text of a result file, a result at a time."""
    yield f'{{\n  "format": {FORMAT},\n  "complete": {json.dumps(complete)},\n  "results": ['
    parts = []
    for place, result in enumerate(results):
        parts.append(part_of(result))
        text = json.dumps(flattened(result), indent=2, allow_nan=False)
        yield ("," if place else "") + f"\n{text}".replace("\n", "\n    ")
    overall = pooled([part for part in parts if part])
    yield f'\n  ],\n  "overall": {json.dumps(overall and overall.model_dump())}\n}}\n'


def _html(results: Sequence[Result], complete: bool) -> str:
    # Under `-W error`, an older matplotlib's warnings about its own imports would cost the report.
    with warnings.catch_warnings(action="ignore"):
        from pytest_raytrain.report.html import render

        return render(results, complete)


JSON = Format(
    lambda results, complete: "".join(json_parts(results, complete)),
    f'{{"format": {FORMAT}, "complete": false, "results": [\n',
    lambda result: [json.dumps(flattened(result))],
    ",\n",
    "\n]}\n",
)
RELEASE = Format(
    release.render,
    '{"success": 0, "perf_metrics": [\n',
    lambda result: list(map(json.dumps, release.metrics(result))),
    ",\n",
    "\n]}\n",
)
MARKDOWN = Format(
    markdown.render,
    f"## {run.TITLE}\n\n**{run.INCOMPLETE}**\n",
    lambda result: [f"\n{markdown.fenced(run.alone(result))}\n"],
)
HTML = Format(
    _html,
    f'<!doctype html>\n<meta charset="utf-8">\n'
    f"<title>{run.TITLE}</title>\n<p>{run.INCOMPLETE}</p>\n",
    lambda result: [f"<pre>{html.escape(run.alone(result))}</pre>\n"],
)
