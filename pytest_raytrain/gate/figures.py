"""A measurement's figures, over the rounds that count."""

from collections.abc import Sequence
from statistics import fmean

from pytest_raytrain.gate import noise
from pytest_raytrain.gate.model import Measurement, Reading, Round, Run

Sample = tuple[float, float, Reading | None]
"""A value, its weight, and the machine at the time."""


def rate(rounds: Sequence[Round]) -> float:
    """Total rows over total time, never a mean of rates."""
    return sum(round_.rows for round_ in rounds) / sum(round_.seconds for round_ in rounds)


def counted_rounds(measurement: Measurement) -> list[Round]:
    return [one for run in noise.counted_runs(measurement.runs) for one in noise.counted(run)]


def seconds_per_row(run: Run) -> list[Sample]:
    return [(r.seconds / r.rows, r.rows, r.machine) for r in noise.counted(run)]


def samples_of(run: Run, name: str) -> list[Sample]:
    inside: list[Sample] = [
        (value, 1.0, r.machine) for r in noise.counted(run) for value in r.samples.get(name, ())
    ]
    return inside + [(value, 1.0, None) for value in run.samples.get(name, ())]


def metric_value(measurement: Measurement, name: str) -> float | None:
    runs = noise.counted_runs(measurement.runs)
    values = [value for run in runs for value, _, _ in samples_of(run, name)]
    return fmean(values) if values else None


def metric_values(measurement: Measurement) -> dict[str, float]:
    values = {name: metric_value(measurement, name) for name in measurement.metrics}
    return {name: value for name, value in values.items() if value is not None}
