"""The results or their history as one page that loads nothing and runs no script."""

from collections.abc import Sequence

import jinja2

from pytest_raytrain.model.result import Result
from pytest_raytrain.report import explanation, ranking, run, trends
from pytest_raytrain.report.html import charts, flame_graph
from pytest_raytrain.report.html.axes import axes
from pytest_raytrain.results.history import Series
from pytest_raytrain.text import amount, plain_text


def render(results: Sequence[Result], complete: bool) -> str:
    worst_first = run.worst_first(results)
    drawn = run.nodeids_to_draw(results)
    shared_name, names = run.short_names(worst_first)
    return _page(
        "page.html.jinja",
        title=f"{run.TITLE}: {run.headline(results)}",
        results=worst_first,
        complete=complete,
        shared_name=shared_name,
        names=names,
        drawn=drawn,
        rankings=ranking.rankings(results),
        parameters=axes([result for result in results if result.nodeid in drawn]),
    )


def render_history(history: Sequence[Series]) -> str:
    title = f"{run.TITLE}: {trends.headline(history)}"
    return _page("history.html.jinja", title=title, history=history)


def _page(template: str, **values: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"plain": plain_text, "amount": amount}
    environment.globals |= {
        "charts": charts,
        "explanation": explanation,
        "flame_graph": flame_graph,
        "ranking": ranking,
        "run": run,
        "trends": trends,
    }
    with charts.drawing():
        return environment.get_template(template).render(values)
