"""Throughput along each parameter of a test function. Pure."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pytest_raytrain.explain.sweeps import alike_but_for, function_of, settings_of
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
        if result.figures.rows_per_s is not None:
            functions[function_of(result), result.figures.unit].append(result)
    found: dict[str, list[Axis]] = defaultdict(list)
    for (function, unit), own in functions.items():
        found[function] += _axes(own, unit)
    return {function: own for function, own in found.items() if own}


def _axes(results: Sequence[Result], unit: str) -> Iterator[Axis]:
    for name in settings_of(results):
        series = [
            {value: result.figures.rows_per_s or 0.0 for value, result in alike.items()}
            for alike in alike_but_for(name, results)
        ]
        if len(values := list(dict.fromkeys(value for one in series for value in one))) > 1:
            yield Axis(name, unit, _ordered(values), series)


def _ordered(values: list[str]) -> list[str]:
    try:
        return sorted(values, key=float)
    except ValueError:
        return values
