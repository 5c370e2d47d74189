"""The history of each test, in words and as a page."""

from collections.abc import Iterator, Sequence

from pytest_raytrain.explain.trend import LEVEL_RUNS, Point
from pytest_raytrain.results.history import Series
from pytest_raytrain.text import number, percent, plural, short_commit


def worst_first(history: Sequence[Series]) -> list[Series]:
    return sorted(history, key=lambda one: (not one.trend.drifted, one.place, one.trend.change))


def headline(history: Sequence[Series]) -> str:
    drifted = sum(one.trend.drifted for one in history)
    short = sum(len(one.points) < 2 * LEVEL_RUNS for one in history)
    return f"{drifted} of {plural(len(history), 'test')} drifted" + (
        f"; {short} had too few runs to tell" if short else ""
    )


def label(point: Point) -> str:
    return short_commit(point.commit) if point.commit else point.time or "an unknown commit"


def lines(series: Series) -> Iterator[str]:
    found, runs = series.trend, plural(len(series.points), "run")
    now = f"{number(found.levels[-1].rate)} {series.unit}/s"
    if len(series.points) < 2 * LEVEL_RUNS:
        yield f"{now} in {runs}. A trend takes {2 * LEVEL_RUNS}."
    elif found.best == found.levels[-1]:
        yield f"{now}, the best in {runs}."
    else:
        verdict = "Drifted" if found.drifted else "Not drifted"
        if not found.drifted and -found.change > series.tolerance:
            verdict = "Too noisy to call it a drift"
        yield (
            f"{verdict}: {now} is {-found.change:.0%} below the best of {runs}, "
            f"{number(found.best.rate)} until {label(series.points[found.best.end - 1])}. "
            f"The tolerance is {series.tolerance:.0%}."
        )
    for before, after in zip(found.levels, found.levels[1:], strict=False):
        between = (label(series.points[at]) for at in (after.start - 1, after.start))
        yield f"A step of {percent(after.rate / before.rate - 1)} between {' and '.join(between)}."
    if series.left_out:
        yield f"Left out: {plural(series.left_out, 'run')} that did other work."
