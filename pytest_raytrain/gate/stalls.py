"""Durations that stand far above the rest: a hiccup of the machine, or a part of the work.

No function here makes a duration shorter because another grew. That is what keeps a slower round
from ever helping a test to pass.
"""

from collections.abc import Sequence
from itertools import pairwise
from statistics import median

# A stall that has not come back in this many rounds is taken for a hiccup.
RECURS_WITHIN = 15
LEAST_DURATIONS = 5
# A stall takes this many times the median, and lies this many median deviations above it.
_FACTOR, _DEVIATIONS = 1.5, 7.5
# Two stalls are always evenly spaced.
SHOW_A_PERIOD = 3


def places(durations: Sequence[float]) -> list[int]:
    if len(durations) < LEAST_DURATIONS or min(durations) <= 0:
        return []
    usual = median(durations)
    deviation = median(abs(one - usual) for one in durations)
    limit = max(_FACTOR * usual, usual + _DEVIATIONS * deviation)
    return [place for place, one in enumerate(durations) if one > limit]


def lone(durations: Sequence[float]) -> int | None:
    found = places(durations)
    return found[0] if len(found) == 1 else None


def period(durations: Sequence[float]) -> int | None:
    """Where stalls come at one distance from the first round to the last, as checkpoints do."""
    found = places(durations)
    gaps = {later - earlier for earlier, later in pairwise(found)}
    if len(found) < SHOW_A_PERIOD or len(gaps) > 1:
        return None
    (gap,) = gaps
    return gap if found[0] < gap and found[-1] + gap >= len(durations) else None


def excess(durations: Sequence[float]) -> float:
    """How far a lone stall lies above all the rest, or 0."""
    if lone(durations) is None:
        return 0.0
    second, first = sorted(durations)[-2:]
    return first - second


def without_longest(durations: Sequence[float], followed_by: int = 0) -> list[float]:
    """The longest is cut down to the next, if at least that many come after it."""
    if len(durations) < 2:
        return list(durations)
    second, last = sorted(durations)[-2], len(durations) - 1 - followed_by
    return [min(one, second) if place <= last else one for place, one in enumerate(durations)]


def shortened(durations: Sequence[float], count: int, by: float) -> list[float]:
    """The `count` longest are cut down to the next, but by no more than `by` each."""
    rest = sorted(durations)[max(0, len(durations) - 1 - count)]
    return [max(one - by, min(one, rest)) for one in durations]
