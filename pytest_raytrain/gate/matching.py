"""Which rounds of two sides are compared: the same ones, since work may settle or slow down."""

from collections.abc import Sequence
from statistics import correlation, fmean

from pytest_raytrain.gate import noise, stalls
from pytest_raytrain.gate.figures import durations
from pytest_raytrain.gate.model import Run

# Work drifts if its rounds correlate so well with their order, and one half of them takes this many
# times as long as the other.
_CORRELATION, _GROWTH = 0.8, 1.05


def matched_rounds(before: Sequence[Run], now: Sequence[Run]) -> int:
    """How many counted rounds of each run are compared, from its start."""
    count = max(len(noise.counted(run)) for run in now)
    usual = durations(before[-1])
    if _drifts(usual):
        count = min(count, len(usual))
    if (period := stalls.period(usual)) and count >= period:
        # Whole periods hold equally many stalls, wherever in a period each side began.
        count = min(count, len(usual)) // period * period
    return count


def _drifts(seconds: Sequence[float]) -> bool:
    if len(seconds) < stalls.LEAST_DURATIONS:
        return False
    half = len(seconds) // 2
    shorter, longer = sorted([fmean(seconds[:half]), fmean(seconds[-half:])])
    if longer <= _GROWTH * shorter:
        return False
    return abs(correlation(range(len(seconds)), seconds)) > _CORRELATION
