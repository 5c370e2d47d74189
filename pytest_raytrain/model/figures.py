"""A measurement's figures, over the rounds that count."""

from collections.abc import Sequence
from statistics import fmean

from pytest_raytrain.model.deaths import deaths_in
from pytest_raytrain.model.measurement import (
    PEAK_GPU_MEMORY,
    PEAK_MEMORY,
    Inputs,
    Measurement,
    Round,
    Run,
)
from pytest_raytrain.model.readings import counted, counted_runs

# These built-in metrics are read off the machine, each from this field of a `Reading`.
OF_THE_MACHINE = {
    PEAK_MEMORY: "memory",
    "gpu_utilisation": "gpu",
    PEAK_GPU_MEMORY: "gpu_memory",
}


def rate(rounds: Sequence[Round]) -> float:
    """Returns total rows over total time, which is never a mean of rates."""
    return sum(round_.rows for round_ in rounds) / sum(round_.seconds for round_ in rounds)


def lasted_s(round_: Round) -> float:
    """Returns how long a round lasted. A plain benchmark's own `seconds` are those of one call."""
    return (round_.machine and round_.machine.seconds) or round_.seconds


def seconds_per_row(rounds: Sequence[Round]) -> list[float]:
    return [round_.seconds / round_.rows for round_ in rounds]


def all_rounds(measurement: Measurement) -> list[Round]:
    return [round_ for run in measurement.runs for round_ in run.rounds]


def counted_rounds(measurement: Measurement) -> list[Round]:
    rounds = [round_ for run in counted_runs(measurement.runs) for round_ in counted(run)]
    return [round_ for round_ in rounds if not round_.sliced] or rounds


def sliced_rounds(measurement: Measurement) -> list[Round]:
    return [
        round_ for round_ in all_rounds(measurement) if round_.sliced and round_.pair is not None
    ]


def is_peak(metric: str) -> bool:
    return metric.startswith("peak_")


def peak(run: Run, name: str) -> float | None:
    """Returns the highest sample, from the warm-up and the disturbed rounds too."""
    parts = (run, run.warm_up, *run.rounds)
    values = [value for part in parts if part for value in part.samples.get(name, ())]
    if values and run.warm_up and name in OF_THE_MACHINE:
        values.append(getattr(run.warm_up.machine, OF_THE_MACHINE[name], None) or 0)
    return float(max(values)) if values else None


def metric_value(measurement: Measurement, name: str) -> float | None:
    """Returns a peak's highest sample, the total of deaths, and any other metric's mean."""
    if name in (deaths := deaths_in(measurement)):
        return float(deaths[name])
    if is_peak(name):
        peaks = (peak(run, name) for run in measurement.runs)
        return max((value for value in peaks if value is not None), default=None)
    values = [
        value
        for run in counted_runs(measurement.runs)
        for samples in (*(round_.samples for round_ in counted(run)), run.samples)
        for value in samples.get(name, ())
    ]
    return fmean(values) if values else None


def metric_values(measurement: Measurement) -> dict[str, float]:
    values = {name: metric_value(measurement, name) for name in measurement.metrics}
    return {name: value for name, value in values.items() if value is not None}


def joined(measurements: Sequence[Measurement]) -> Measurement:
    """Returns the runs of several launches as one measurement."""
    runs = [run for launch in measurements for run in launch.runs]
    metrics = {name: metric for launch in measurements for name, metric in launch.metrics.items()}
    checks = {
        name: check for launch in measurements for name, check in (launch.checks or {}).items()
    }
    return measurements[0].but(runs=runs, metrics=metrics, checks=checks or None)


def with_inputs(measurement: Measurement, inputs: Inputs | None) -> Measurement:
    """Gives the last run these inputs, and takes them off any earlier run that has the same."""
    *earlier, last = measurement.runs
    runs = [run.but(inputs=None) if inputs and run.inputs == inputs else run for run in earlier]
    return measurement.but(runs=[*runs, last.but(inputs=inputs)])


def by_itself(measurement: Measurement) -> Measurement | None:
    """Returns the whole rounds without their pair numbers, or None if no round was timed whole."""
    if measurement.untimed:
        return None
    runs = []
    for run in measurement.runs:
        whole = [round_.but(pair=None, sliced=None) for round_ in run.rounds if not round_.sliced]
        if whole:
            runs.append(run.but(rounds=whole))
    return measurement.but(runs=runs) if runs else None
