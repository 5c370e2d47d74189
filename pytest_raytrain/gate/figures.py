"""A measurement's figures, over the rounds that count."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from pytest_raytrain.gate import noise
from pytest_raytrain.gate.model import Measurement, Reading, Round, Run


class Sample(NamedTuple):
    value: float
    weight: float = 1.0
    machine: Reading | None = None
    place: int = 0
    """Of its round among the counted ones."""


def rate(rounds: Sequence[Round]) -> float:
    """Total rows over total time, never a mean of rates."""
    return sum(round_.rows for round_ in rounds) / sum(round_.seconds for round_ in rounds)


def counted_rounds(measurement: Measurement) -> list[Round]:
    rounds = [one for run in noise.counted_runs(measurement.runs) for one in noise.counted(run)]
    return [one for one in rounds if not one.sliced] or rounds


def sliced_rounds(measurement: Measurement) -> list[Round]:
    return [one for run in measurement.runs for one in run.rounds if one.sliced]


def seconds_per_row(run: Run) -> list[Sample]:
    rounds = enumerate(noise.counted(run))
    return [Sample(one.seconds / one.rows, one.rows, one.machine, place) for place, one in rounds]


def durations(run: Run) -> list[float]:
    """Of a row in each counted round, as measured."""
    return [one.value for one in seconds_per_row(run)]


def samples_of(run: Run, name: str) -> list[Sample]:
    inside = [
        Sample(value, 1.0, one.machine, place)
        for place, one in enumerate(noise.counted(run))
        for value in one.samples.get(name, ())
    ]
    return inside + [Sample(value) for value in run.samples.get(name, ())]


def metric_value(measurement: Measurement, name: str) -> float | None:
    runs = noise.counted_runs(measurement.runs)
    values = [one.value for run in runs for one in samples_of(run, name)]
    return fmean(values) if values else None


def metric_values(measurement: Measurement) -> dict[str, float]:
    values = {name: metric_value(measurement, name) for name in measurement.metrics}
    return {name: value for name, value in values.items() if value is not None}
