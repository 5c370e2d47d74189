"""The cases of a parametrised test: which setting mattered, and how well further workers pay."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import geometric_mean
from typing import NamedTuple

from pytest_raytrain.explain.stages import stages_in
from pytest_raytrain.model.figures import counted_rounds
from pytest_raytrain.model.result import Result

_NAMES_WORKERS = re.compile("(?<![a-z])(worker|actor|concurrency|thread|process)", re.IGNORECASE)


class Effect(NamedTuple):
    setting: str
    factor: float
    """From its worst value to its best, among cases that differ in nothing else."""
    is_clear: bool


def function_of(result: Result) -> str:
    return result.test.partition("[")[0]


def settings_of(results: Sequence[Result]) -> list[str]:
    return list(dict.fromkeys(name for result in results for name in result.params))


def alike_but_for(setting: str, results: Sequence[Result]) -> list[dict[str, Result]]:
    """Each series has the cases that differ in no other setting, by their value of this one."""
    groups: dict[object, list[dict[str, Result]]] = defaultdict(list)
    for result in (result for result in results if setting in result.params):
        value = result.params[setting]
        alike = groups[frozenset(result.params.items() - {(setting, value)})]
        if not alike or value in alike[-1]:  # Two values may print the same.
            alike.append({})
        alike[-1][value] = result
    return [series for alike in groups.values() for series in alike]


def relative_rate(result: Result) -> float:
    """Of a ranked case, over the best's."""
    assert result.ranking
    assert result.ranking.change is not None
    return max(1e-30, 1 + result.ranking.change)


def effects(ranked: Sequence[Result]) -> list[Effect]:
    """The largest first. A setting that never changes by itself has none."""
    found = []
    for setting in settings_of(ranked):
        if each := [list(it.values()) for it in alike_but_for(setting, ranked) if len(it) > 1]:
            rates = [list(map(relative_rate, series)) for series in each]
            factor = geometric_mean([max(own) / min(own) for own in rates])
            is_clear = any(len({result.rank for result in series}) > 1 for series in each)
            found.append(Effect(setting, factor, is_clear))
    return sorted(found, key=lambda effect: -effect.factor)


def scaling(ranked: Sequence[Result]) -> dict[str, tuple[int, float]]:
    """By test, its number of workers and its scaling efficiency."""
    found: dict[str, tuple[int, float]] = {}
    for series in _series_of_workers(ranked):
        fewest = min(series)
        for workers, result in series.items():
            speed_up = relative_rate(result) / relative_rate(series[fewest])
            found.setdefault(result.test, (workers, speed_up * fewest / workers))
    return found


def _series_of_workers(ranked: Sequence[Result]) -> Iterator[dict[int, Result]]:
    """A setting counts workers if its name says so, or if the work had just so many."""
    for setting in settings_of(ranked):
        for series in alike_but_for(setting, ranked):
            counts = {
                int(text): it for text, it in series.items() if re.fullmatch(r"[1-9]\d*", text)
            }
            is_measured = all(count in _worker_counts(it) for count, it in counts.items())
            if len(counts) > 1 and (is_measured or _NAMES_WORKERS.search(setting)):
                yield counts


def _worker_counts(result: Result) -> set[float | None]:
    rounds = counted_rounds(result.observed.measurement) if result.observed.measurement else []
    staged = stages_in(rounds)
    tasks = {operator.most_tasks for stages in staged for operator in stages.operators or ()}
    return tasks | {stages.ranks for stages in staged}
