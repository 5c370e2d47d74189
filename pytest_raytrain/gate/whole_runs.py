"""The metrics that only a whole run has a value of: a peak, and the growth of memory."""

import math
from itertools import pairwise
from statistics import fmean, median
from typing import NamedTuple

from pytest_raytrain.model import memory
from pytest_raytrain.model.figures import is_peak, peak
from pytest_raytrain.model.measurement import MEMORY_GROWTH, Measurement, Run

# What a peak varies by between runs at least, in log units, and a leak, which follows the rate.
_PEAK_SPREAD, _GROWTH_SPREAD = 0.01, 0.1


class RunValues(NamedTuple):
    before: list[float]
    now: list[float]
    spread: float
    """What one run's value varies by, in log units."""


def run_values(before: Measurement, now: Measurement, metric: str | None) -> RunValues | None:
    """None for a metric whose samples are compared one by one."""
    if metric == MEMORY_GROWTH:
        return _growths(before, now)
    if not (metric and is_peak(metric)):
        return None
    # Where memory grows from round to round, a longer run has a higher peak.
    rounds = min(max(len(run.rounds) for run in side.runs) for side in (before, now))
    old, new = (
        [found for run in side.runs if (found := peak(_first(run, rounds), metric)) is not None]
        for side in (before, now)
    )
    return RunValues(old, new, _PEAK_SPREAD + fmean(_step(run, metric) for run in before.runs))


def _first(run: Run, rounds: int) -> Run:
    return run.but(rounds=run.rounds[:rounds])


def _step(run: Run, metric: str) -> float:
    """The usual change from round to round, which neither a spike nor a trend inflates."""
    peaks = [max(round_.samples.get(metric) or [0]) for round_ in run.rounds]
    steps = [abs(math.log(b / a)) for a, b in pairwise(peaks) if min(a, b) > 0]
    return median(steps) if steps else 0.0


def _growths(before: Measurement, now: Measurement) -> RunValues:
    """Unless some run clearly keeps growing, the slopes are noise around zero and count alike."""
    sides = [[run for run in side.runs if MEMORY_GROWTH in run.samples] for side in (before, now)]
    runs = [run for side in sides for run in side]
    least = memory.LEAST_GROWTH_BYTES / (max(map(memory.seconds_read, runs), default=0) or 1)
    is_leaking = any(map(memory.keeps_growing, runs))
    old, new = (
        [max(least, run.samples[MEMORY_GROWTH][0]) if is_leaking else least for run in side]
        for side in sides
    )
    return RunValues(old, new, _GROWTH_SPREAD if is_leaking else 0.0)
