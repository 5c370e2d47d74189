"""The throughput of a test function along each of its parameters."""

import contextlib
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
    """Each has the rates, by value, of tests that differ in no other parameter."""


def axes(results: Sequence[Result]) -> dict[str, list[Axis]]:
    """Returns the parameters that have several values, by test function."""
    cases_by_function = defaultdict(list)
    for result in results:
        if result.figures.rows_per_s is not None:
            cases_by_function[function_of(result), result.figures.unit].append(result)
    axes_by_function = defaultdict(list)
    for (function, unit), cases in cases_by_function.items():
        for axis in _axes(cases, unit):
            axes_by_function[function].append(axis)
    return dict(axes_by_function)


def _axes(cases: Sequence[Result], unit: str) -> Iterator[Axis]:
    for name in settings_of(cases):
        series = [
            {value: case.figures.rows_per_s or 0.0 for value, case in alike.items()}
            for alike in alike_but_for(name, cases)
        ]
        values = list(dict.fromkeys(value for rates in series for value in rates))
        with contextlib.suppress(ValueError):  # Values that are not numbers keep their order.
            values = sorted(values, key=float)
        if len(values) > 1:
            yield Axis(name=name, unit=unit, values=values, series=series)
