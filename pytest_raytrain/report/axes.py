"""Throughput along each parameter of a test function. Pure."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pytest_raytrain.model.result import Result


@dataclass(frozen=True)
class Axis:
    name: str
    unit: str
    values: list[str]
    series: list[dict[str, float]]
    """Rates by value. The tests of one series differ in no other parameter."""


def axes(results: Sequence[Result]) -> dict[str, list[Axis]]:
    """By test function, the parameters that have several values."""
    functions = defaultdict(list)
    for result in results:
        if result.rows_per_s is not None:
            functions[result.test.partition("[")[0], result.unit].append(result)
    found: dict[str, list[Axis]] = defaultdict(list)
    for (function, unit), own in functions.items():
        found[function] += _axes(own, unit)
    return {function: own for function, own in found.items() if own}


def _axes(results: Sequence[Result], unit: str) -> Iterator[Axis]:
    for name in dict.fromkeys(name for result in results for name in result.params):
        groups: dict[object, list[dict[str, float]]] = defaultdict(list)
        for result in (result for result in results if name in result.params):
            value = result.params[name]
            alike = groups[frozenset(result.params.items() - {(name, value)})]
            if not alike or value in alike[-1]:  # Two parameters may print the same.
                alike.append({})
            alike[-1][value] = result.rows_per_s or 0.0
        series = [one for alike in groups.values() for one in alike]
        if len(values := list(dict.fromkeys(value for one in series for value in one))) > 1:
            yield Axis(name, unit, _ordered(values), series)


def _ordered(values: list[str]) -> list[str]:
    try:
        return sorted(values, key=float)
    except ValueError:
        return values
