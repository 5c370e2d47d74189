"""One test's throughput over many runs: where it stepped, and whether it has drifted."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import fmean, geometric_mean, median

import numpy as np

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.gate import machine
from pytest_raytrain.model.figures import counted_rounds, rate
from pytest_raytrain.model.measurement import Measurement, Reading
from pytest_raytrain.model.readings import readings_of

# A level holds at least this many runs, or one odd run would be a level of its own.
LEVEL_RUNS = 3
# A step must lower the squared error by this many variances, times the log of the number of runs.
_PENALTY = 3
# The best of many levels is partly luck, so a drift must exceed this many standard errors.
_ERRORS = 3
# The standard error of a median is this many times that of a mean.
_OF_A_MEDIAN = 1.25
# This turns the median distance between two normal values into their standard deviation.
_FROM_DIFFERENCES = 1.048


@dataclass(frozen=True)
class Point:
    """The rate of one run, with the machine's mean reading."""

    rate: float
    machine: Reading | None = None
    time: str | None = None
    commit: str | None = None

    @classmethod
    def of(cls, measurement: Measurement) -> "Point":
        rounds, last = counted_rounds(measurement), measurement.runs[-1]
        readings = readings_of(rounds)
        return cls(rate(rounds), _mean(readings) if readings else None, last.time, last.commit)


@dataclass(frozen=True)
class Level:
    """The runs from `start` up to `end`, between two steps."""

    start: int
    end: int
    rate: float


@dataclass(frozen=True)
class Trend:
    rates: list[float]
    """The rate that each run would have had on a machine of the usual speed."""
    levels: list[Level]
    best: Level
    drifted: bool

    @property
    def change(self) -> float:
        return self.levels[-1].rate / self.best.rate - 1


def trend(points: Sequence[Point], tolerance: float) -> Trend:
    """Finds the levels. A drift is a fall from the best by the tolerance, and surely by half."""
    logs = _adjusted_logs(points)
    differences = [abs(later - earlier) for earlier, later in pairwise(logs)] or [0.0]
    spread = max(machine.RUN_SPREAD, _FROM_DIFFERENCES * median(differences))
    levels = [
        Level(start, end, math.exp(median(logs[start:end])))
        for start, end in pairwise([0, *_ends(logs, spread)])
    ]
    last = levels[-1]

    def has_fallen_from(level: Level) -> bool:
        variance = 1 / (level.end - level.start) + 1 / (last.end - last.start)
        error = _ERRORS * _OF_A_MEDIAN * spread * math.sqrt(variance)
        ratio = last.rate / level.rate
        return 1 - ratio > tolerance and 1 - ratio * math.exp(error) > tolerance / 2

    above = list(filter(has_fallen_from, levels))
    best = max(above or levels, key=lambda level: level.rate)
    return Trend(rates=list(map(math.exp, logs)), levels=levels, best=best, drifted=bool(above))


def _ends(logs: Sequence[float], spread: float) -> list[int]:
    if len(logs) < 2 * LEVEL_RUNS:
        return [len(logs)]
    try:
        from ruptures import KernelCPD
    except ImportError:
        raise RaytrainError("Finding steps needs ruptures, and so Python 3.13 or older.") from None
    # A running median keeps one odd run from moving a step.
    steady = np.array([median(logs[max(0, at - 1) : at + 2]) for at in range(len(logs))])
    search = KernelCPD("linear", min_size=LEVEL_RUNS).fit((steady - steady.mean()) / spread)
    return list(map(int, search.predict(pen=_PENALTY * math.log(len(logs)))))


def _adjusted_logs(points: Sequence[Point]) -> list[float]:
    logs = [math.log(point.rate) for point in points]
    readings = [point.machine for point in points if point.machine]
    if len(readings) < len(points):
        return logs
    # The smaller of the two shares counts, so code that has begun to burn CPU earns no credit.
    correction = machine.correction(readings[:LEVEL_RUNS], readings[-LEVEL_RUNS:])
    slowdowns = list(map(replace(correction, credited=1.0).stretch, readings))
    usual = median(slowdowns)
    return [log + slowdown - usual for log, slowdown in zip(logs, slowdowns, strict=True)]


def _mean(readings: Sequence[Reading]) -> Reading:
    def mean(name: str) -> float | None:
        values = [value for reading in readings if (value := getattr(reading, name)) is not None]
        return fmean(values) if values else None

    probes = {
        name: geometric_mean(
            [reading.probes[name] for reading in readings if name in reading.probes]
        )
        for name in {name for reading in readings for name in reading.probes}
    }
    cores = ("cpus", "own", "busiest", "others", "steal", "waited", "gpu", "gpu_least")
    return readings[0].but(probes=probes, inline=None, **{name: mean(name) for name in cores})
