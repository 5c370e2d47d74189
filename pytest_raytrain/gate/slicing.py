"""Whether slices tell the truth about some work.

A suspended side's sleeps and requests go on, so slices hide about half of its waiting. The cores
that a side keeps busy show waiting better than its rate does: they hardly follow the machine.
"""

import math
from collections.abc import Sequence
from statistics import fmean, variance

from pytest_raytrain.gate import noise
from pytest_raytrain.gate.model import Measurement, Reading
from pytest_raytrain.gate.pairs import Pair, pairs_by_run

_CPU_BOUND = 0.8
# Shorter rounds take turns as often as slices would.
_LEAST_ROUND_S = 0.5
# One side waits more than the other if its busy cores differ by this much, in log units, and that
# explains this part of the difference in rate. Slower computing also idles the stages after it.
_IDLER, _EXPLAINS = 0.02, 0.4
# What one pair's figure varies by at least: that of the cores, and of the rate in whole rounds.
_CORES_SPREAD, _RATE_SPREAD = 0.02, 0.1
_ERRORS = 2
_SLICED_A_WHOLE = 8


def is_due(pairs: Sequence[Pair]) -> bool:
    """Whether the next pair runs in slices. Now and then one runs whole, to check on them."""
    sliced = sum(one.sliced for one in pairs)
    return suits(pairs) and sliced <= _SLICED_A_WHOLE * (len(pairs) - sliced)


def suits(pairs: Sequence[Pair]) -> bool:
    """Only whole rounds can show that."""
    whole = [one for one in pairs if not one.sliced and one.readings]
    sliced = [one for one in pairs if one.sliced and one.readings]
    if not whole or max(one.seconds for one in whole) < _LEAST_ROUND_S:
        return False
    for side in (0, 1):
        if fmean(map(noise.cpu_share, _readings(whole, side))) < _CPU_BOUND:
            return False
    return not (sliced and (_one_waits_more(sliced) or _contradict(whole, sliced)))


def _readings(pairs: Sequence[Pair], side: int) -> list[Reading]:
    return [one for pair in pairs if (both := pair.readings) for one in both[side]]


def _idler(pair: Pair) -> float:
    """How many fewer cores our side kept busy, or would have without a neighbour."""
    old, new = (fmean(map(noise.cores_wanted, _readings([pair], side))) for side in (0, 1))
    return math.log((old + 0.01) / (new + 0.01))


def _mean_and_error(values: Sequence[float], least_spread: float) -> tuple[float, float]:
    spread = max(least_spread**2, variance(values) if len(values) > 1 else 0.0)
    return fmean(values), _ERRORS * math.sqrt(spread / len(values))


def _one_waits_more(sliced: Sequence[Pair]) -> bool:
    idler, error = _mean_and_error(list(map(_idler, sliced)), _CORES_SPREAD)
    slower = fmean(math.log(one.slowdown) for one in sliced)
    return abs(idler) > max(_IDLER + error, _EXPLAINS * abs(slower)) and idler * slower > 0


def _contradict(whole: Sequence[Pair], sliced: Sequence[Pair]) -> bool:
    """As where each wait happens to fall into a suspension."""
    calm = [one for one in whole if not one.disturbed]
    checks = [(_idler, whole, 2 * _CORES_SPREAD), (_log_slowdown, calm, _RATE_SPREAD)]
    for read, pairs, spread in checks:
        if pairs:
            one, error = _mean_and_error(list(map(read, pairs)), spread)
            other, other_error = _mean_and_error(list(map(read, sliced)), _CORES_SPREAD)
            if abs(one - other) > _IDLER + math.hypot(error, other_error):
                return True
    return False


def _log_slowdown(pair: Pair) -> float:
    return math.log(pair.slowdown)


def trusted(before: Measurement, now: Measurement) -> tuple[Measurement, Measurement]:
    """Without their sliced rounds, where those would mislead and there are others."""
    pairs = [pair for run in pairs_by_run(before.runs, now.runs) for pair in run]
    if all(one.sliced for one in pairs) or suits(pairs):
        return before, now
    runs = [
        [run.but(rounds=[one for one in run.rounds if not one.sliced]) for run in both]
        for both in zip(before.runs, now.runs, strict=False)
    ]
    runs = [both for both in runs if all(run.rounds for run in both)]
    return before.but(runs=[old for old, _ in runs]), now.but(runs=[new for _, new in runs])
