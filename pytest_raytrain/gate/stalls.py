"""Durations that stand far above the rest: a hiccup of the machine, or a part of the work."""

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import median

from pytest_raytrain.gate.change import Sample

# Two stalls are always evenly spaced, so with fewer than three, hiccups would stay in a baseline.
SHOW_A_PERIOD = 3
# Among fewer durations, a short fit's one checkpoint would be set aside, and a longer one pass.
LEAST_DURATIONS = 5
# A stall takes this many times the median, and lies this many median deviations above it. Without
# either bound, a baseline would lose its ordinary slow rounds, and unchanged code would fail.
FACTOR, _DEVIATIONS = 1.5, 7.5


def places(durations: Sequence[float]) -> list[int]:
    """Returns the indices of the stalls."""
    if len(durations) < LEAST_DURATIONS or min(durations) <= 0:
        return []
    usual = median(durations)
    deviation = median(abs(duration - usual) for duration in durations)
    limit = max(FACTOR * usual, usual + _DEVIATIONS * deviation)
    return [place for place, duration in enumerate(durations) if duration > limit]


def period(durations: Sequence[float]) -> int | None:
    """Returns the distance between stalls that come like clockwork, as checkpoints do."""
    stalled = places(durations)
    gaps = {later - earlier for earlier, later in pairwise(stalled)}
    if len(stalled) < SHOW_A_PERIOD or len(gaps) > 1:
        return None
    (gap,) = gaps
    # The stalls must go on throughout, or one burst of slow rounds would stay in a baseline.
    return gap if stalled[0] < gap and stalled[-1] + gap >= len(durations) else None


def shortened(samples: Sequence[Sample], count: int, by: float = math.inf) -> list[Sample]:
    """Cuts the `count` longest samples down to the next longest, by no more than `by` each.

    Dropping them would let a sample come out shorter because another grew, and so a slower round
    could help a test.
    """
    longest_kept = sorted(samples)[max(0, len(samples) - 1 - count)].value
    return [Sample(max(value - by, min(value, longest_kept)), weight) for value, weight in samples]
