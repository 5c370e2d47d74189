"""The history of each test in words."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from pytest_raytrain.explain.trend import LEVEL_RUNS, Point
from pytest_raytrain.results.history import Series
from pytest_raytrain.text import number, percent, plural, short_commit

_LEAST_RUNS = 2 * LEVEL_RUNS


def worst_first(history: Sequence[Series]) -> list[Series]:
    return sorted(
        history, key=lambda series: (not series.trend.drifted, series.place, series.trend.change)
    )


def headline(history: Sequence[Series]) -> str:
    drifted = sum(series.trend.drifted for series in history)
    text = f"{drifted} of {plural(len(history), 'test')} drifted"
    too_short = sum(len(series.points) < _LEAST_RUNS for series in history)
    return f"{text}; {too_short} had too few runs to tell" if too_short else text


def label(point: Point) -> str:
    return short_commit(point.commit) if point.commit else point.time or "an unknown commit"


def lines(series: Series) -> Iterator[str]:
    trend, points = series.trend, series.points
    now, runs = f"{number(trend.levels[-1].rate)} {series.unit}/s", plural(len(points), "run")
    if len(points) < _LEAST_RUNS:
        yield f"{now} in {runs}. A trend takes {_LEAST_RUNS}."
    elif trend.best == trend.levels[-1]:
        yield f"{now}, the best in {runs}."
    else:
        verdict = "Drifted" if trend.drifted else "Not drifted"
        if not trend.drifted and -trend.change > series.tolerance:
            verdict = "Too noisy to call it a drift"
        yield (
            f"{verdict}: {now} is {-trend.change:.0%} below the best of {runs}, "
            f"{number(trend.best.rate)} until {label(points[trend.best.end - 1])}. "
            f"The tolerance is {series.tolerance:.0%}."
        )
    for before, after in pairwise(trend.levels):
        between = f"{label(points[after.start - 1])} and {label(points[after.start])}"
        yield f"A step of {percent(after.rate / before.rate - 1)} between {between}."
    if series.left_out:
        yield f"Left out: {plural(series.left_out, 'run')} that did other work."
