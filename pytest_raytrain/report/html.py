"""The results as one page that loads nothing and runs no script."""

from collections.abc import Sequence

import jinja2

from pytest_raytrain.model.result import Result
from pytest_raytrain.report import charts, explanation, flame_graph, ranking, run, trends
from pytest_raytrain.report.axes import axes
from pytest_raytrain.report.terminal import short_names
from pytest_raytrain.results.history import Series
from pytest_raytrain.text import amount, plain_text


def render(results: Sequence[Result], complete: bool) -> str:
    in_their_order, results = results, run.worst_first(results)
    drawn = {result.nodeid for result in results[: run.MOST_DRAWN]}
    sweeps = axes([result for result in in_their_order if result.nodeid in drawn])
    shared, names = short_names(results) if results else ("", [])
    pictures: dict[str, object] = {"changes": None, "tests": {}, "sweeps": {}}
    rankings = []
    if results:
        compared = [pair for pair in zip(results, names, strict=True) if pair[0].decision.interval]
        del compared[run.MOST_DRAWN :]
        with charts.drawing():
            pictures = {
                "changes": compared
                and charts.changes([one for one, _ in compared], [name for _, name in compared]),
                "tests": {
                    result.nodeid: [charts.rounds_and_stages(result)]
                    + (
                        [charts.timeline(result.observed.recoveries)]
                        if result.observed.recoveries
                        else []
                    )
                    for result in results[: run.MOST_DRAWN]
                    if result.observed.measurement
                },
                "sweeps": {function: charts.along(own) for function, own in sweeps.items()},
            }
            rankings = [
                (ranked, charts.sweep(ranked[: run.MOST_DRAWN]))
                for ranked in ranking.rankings(in_their_order)
            ]
    rows = run.table(results)
    return _page(
        "page",
        title=f"{run.TITLE}: {run.headline(results)}",
        warnings=run.warnings(results, complete=complete),
        overall=run.overall_text(results),
        circumstances=run.circumstances(results),
        shared=shared,
        columns=[name for name in rows[0] if any(row[name] for row in rows)] if rows else [],
        tests=list(zip(results, names, rows, strict=True)),
        pictures=pictures,
        rankings=rankings,
        ranking=ranking,
    )


def render_history(history: Sequence[Series]) -> str:
    with charts.drawing():
        tests = [(one, list(trends.lines(one)), charts.trend(one)) for one in history]
    return _page("history", title=f"{run.TITLE}: {trends.headline(history)}", tests=tests)


def _page(name: str, **values: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pytest_raytrain", "report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"plain": plain_text, "amount": amount, "acceptance": run.acceptance}
    environment.filters |= {"boxes": flame_graph.boxes, "explanation": explanation.labelled_lines}
    return environment.get_template(f"{name}.html.jinja").render(values)
