"""Durations that stand far above the rest: a hiccup of the machine, or a part of the work."""

from collections.abc import Sequence
from itertools import pairwise
from statistics import median

# A stall that has not come back in this many rounds is taken for a hiccup.
RECURS_WITHIN = 15
# Two stalls are always evenly spaced, so it takes three to show a period.
SHOW_A_PERIOD = 3
LEAST_DURATIONS = 5
# A stall takes this many times the median, and lies this many median deviations above it.
FACTOR, _DEVIATIONS = 1.5, 7.5


def places(durations: Sequence[float]) -> list[int]:
    if len(durations) < LEAST_DURATIONS or min(durations) <= 0:
        return []
    usual = median(durations)
    deviation = median(abs(duration - usual) for duration in durations)
    limit = max(FACTOR * usual, usual + _DEVIATIONS * deviation)
    return [place for place, duration in enumerate(durations) if duration > limit]


def period(durations: Sequence[float]) -> int | None:
    """The distance between stalls that come like clockwork throughout, as checkpoints do."""
    found = places(durations)
    gaps = {later - earlier for earlier, later in pairwise(found)}
    if len(found) < SHOW_A_PERIOD or len(gaps) > 1:
        return None
    (gap,) = gaps
    return gap if found[0] < gap and found[-1] + gap >= len(durations) else None


def shortened(durations: Sequence[float], count: int, by: float = float("inf")) -> list[float]:
    """The `count` longest are cut down to the next longest, but by no more than `by` each.

    No duration comes out shorter because another grew, so a slower round never helps a test.
    """
    longest_kept = sorted(durations)[max(0, len(durations) - 1 - count)]
    return [max(duration - by, min(duration, longest_kept)) for duration in durations]
