"""The figures of memory that only a whole run has: a peak, and whether it keeps growing."""

import math
from itertools import accumulate, pairwise
from statistics import fmean, median
from typing import NamedTuple

from pytest_raytrain.model.figures import is_peak, lasted_s, peak
from pytest_raytrain.model.measurement import MEMORY_GROWTH, Measurement, Run

# Python's allocators and Ray's own records make memory creep up by less than this in a run, which
# would otherwise be called a leak.
_LEAST_GROWTH_BYTES = 16e6
# Each of Ray's workers creeps, so that a cluster's unchanged work gains up to 6% in a short run.
_NOTABLE_GROWTH = 0.1
# A leak follows the rate, so without this spread between runs it would fail on a faster machine.
_GROWTH_SPREAD = 0.1


def growth_bytes_per_s(run: Run) -> float | None:
    """Returns the median slope between rounds half a run apart, which a spike does not move."""
    points = _held_over_time(run)
    apart = zip(points, points[len(points) // 2 :], strict=False)
    slopes = [(more - held) / (end - start) for (start, held), (end, more) in apart if end > start]
    return median(slopes) if slopes else None


def keeps_growing(run: Run) -> bool:
    """Returns whether each quarter of the run holds clearly more memory than the last.

    A cache that fills levels off, and a worker that starts is one step. A leak is neither.
    """
    held = [size for _, size in _held_over_time(run)]
    if len(held) < 4:
        return False
    quarters = [median(held[n * len(held) // 4 : (n + 1) * len(held) // 4]) for n in range(4)]
    gains = [later - earlier for earlier, later in pairwise(quarters)]
    return held[-1] - held[0] > _LEAST_GROWTH_BYTES and min(gains) > sum(gains) / 8 > 0


def leaks_notably(run: Run) -> bool:
    """Returns whether it keeps growing by enough to tell a user who has set no gate on that."""
    held = [size for _, size in _held_over_time(run)]
    return keeps_growing(run) and held[-1] > (1 + _NOTABLE_GROWTH) * held[0]


def _held_over_time(run: Run) -> list[tuple[float, int]]:
    """Returns the seconds from the first round's start to each round's end, and the bytes held."""
    times = accumulate(lasted_s(round_) for round_ in run.rounds if round_.machine)
    sizes = [round_.machine.memory for round_ in run.rounds if round_.machine]
    return [(time, size) for time, size in zip(times, sizes, strict=True) if size]


class RunValues(NamedTuple):
    """One value for each run of two sides."""

    before: list[float]
    now: list[float]
    spread: float
    """What one run's value varies by, in log units."""


def run_values(before: Measurement, now: Measurement, metric: str | None) -> RunValues | None:
    """Returns the values to compare, or None if the metric's samples are compared one by one."""
    if metric == MEMORY_GROWTH:
        return _growths(before, now)
    if not (metric and is_peak(metric)):
        return None
    # Both sides give as many rounds, or a longer run of the same leak would have a higher peak.
    count = min(max(len(run.rounds) for run in side.runs) for side in (before, now))

    def peaks(side: Measurement) -> list[float]:
        values = (peak(run.but(rounds=run.rounds[:count]), metric) for run in side.runs)
        return [value for value in values if value is not None]

    # Without the baseline's usual step in the spread, noisy memory would fail by chance.
    step = fmean(_usual_step(run, metric) for run in before.runs)
    return RunValues(peaks(before), peaks(now), spread=step)


def _usual_step(run: Run, metric: str) -> float:
    """Returns the usual change from round to round, which neither a spike nor a trend inflates."""
    peaks = [max(round_.samples.get(metric) or [0]) for round_ in run.rounds]
    steps = [abs(math.log(new / old)) for old, new in pairwise(peaks) if min(old, new) > 0]
    return median(steps) if steps else 0.0


def _growths(before: Measurement, now: Measurement) -> RunValues:
    sides = [[run for run in side.runs if MEMORY_GROWTH in run.samples] for side in (before, now)]
    runs = [run for side in sides for run in side]
    longest_s = max((time for run in runs for time, _ in _held_over_time(run)), default=1)
    least = _LEAST_GROWTH_BYTES / longest_s
    # Unless some run keeps growing, the slopes are noise around zero, whose ratio would fail tests.
    if not any(map(keeps_growing, runs)):
        return RunValues([least] * len(sides[0]), [least] * len(sides[1]), spread=0.0)
    old, new = ([max(least, run.samples[MEMORY_GROWTH][0]) for run in side] for side in sides)
    return RunValues(old, new, spread=_GROWTH_SPREAD)
