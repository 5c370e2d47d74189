"""The cases of a parametrised test: which setting mattered, and how well further workers pay."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import geometric_mean
from typing import NamedTuple

from pytest_raytrain.explain.stages import stages_in
from pytest_raytrain.model.figures import counted_rounds
from pytest_raytrain.model.result import Result

_COUNT = re.compile(r"[1-9]\d*")
_NAMES_WORKERS = re.compile("(?<![a-z])(worker|actor|concurrency|thread|process)", re.IGNORECASE)


class Effect(NamedTuple):
    setting: str
    factor: float
    """Its best value is this many times as fast as its worst, where nothing else differs."""
    is_clear: bool


def function_of(result: Result) -> str:
    return result.test.partition("[")[0]


def settings_of(results: Sequence[Result]) -> list[str]:
    return list(dict.fromkeys(name for result in results for name in result.params))


def alike_but_for(setting: str, results: Sequence[Result]) -> list[dict[str, Result]]:
    """Returns series of cases that differ in no other setting, by their value of this one."""
    groups: dict[object, list[dict[str, Result]]] = defaultdict(list)
    for result in results:
        if (value := result.params.get(setting)) is None:
            continue
        alike = groups[frozenset(result.params.items() - {(setting, value)})]
        if not alike or value in alike[-1]:  # Two values may print the same.
            alike.append({})
        alike[-1][value] = result
    return [series for alike in groups.values() for series in alike]


def relative_rate(result: Result) -> float:
    """Returns a ranked case's rate as a fraction of the best case's."""
    assert result.ranking
    assert result.ranking.change is not None
    return max(1e-30, 1 + result.ranking.change)


def effects(ranked: Sequence[Result]) -> list[Effect]:
    """Returns the largest effect first. A setting that never changes by itself has none."""
    all_effects = []
    for setting in settings_of(ranked):
        factors, is_clear = [], False
        for series in alike_but_for(setting, ranked):
            if len(series) > 1:
                rates = list(map(relative_rate, series.values()))
                factors.append(max(rates) / min(rates))
                is_clear |= len({case.rank for case in series.values()}) > 1
        if factors:
            all_effects.append(Effect(setting, geometric_mean(factors), is_clear))
    return sorted(all_effects, key=lambda effect: -effect.factor)


def scaling(ranked: Sequence[Result]) -> dict[str, tuple[int, float]]:
    """Returns the number of workers and the scaling efficiency of each test that has them."""
    by_test: dict[str, tuple[int, float]] = {}
    for series in _series_of_workers(ranked):
        fewest = min(series)
        for workers, case in series.items():
            speed_up = relative_rate(case) / relative_rate(series[fewest])
            by_test.setdefault(case.test, (workers, speed_up * fewest / workers))
    return by_test


def _series_of_workers(ranked: Sequence[Result]) -> Iterator[dict[int, Result]]:
    """A setting counts workers if its name says so, or if the work had just so many."""
    for setting in settings_of(ranked):
        for series in alike_but_for(setting, ranked):
            cases = {int(value): case for value, case in series.items() if _COUNT.fullmatch(value)}
            is_measured = all(count in _worker_counts(case) for count, case in cases.items())
            if len(cases) > 1 and (is_measured or _NAMES_WORKERS.search(setting)):
                yield cases


def _worker_counts(result: Result) -> set[float | None]:
    rounds = counted_rounds(result.observed.measurement) if result.observed.measurement else []
    staged = stages_in(rounds)
    tasks = {operator.most_tasks for stages in staged for operator in stages.operators or ()}
    return tasks | {stages.ranks for stages in staged}
