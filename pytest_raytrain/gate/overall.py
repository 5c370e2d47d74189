"""One change for all the tests that were compared side by side. It shows a small, shared drop."""

import math
from collections.abc import Iterable
from statistics import fmean
from typing import NamedTuple

from pytest_raytrain.gate.change import Estimate, Scale
from pytest_raytrain.model.result import Overall, Result

_LEAST_TESTS = 2
_RATE = Scale("lower", as_rate=True, unit=None)


class Part(NamedTuple):
    """What one test brings to the pool, in log units."""

    change: float
    lasting: float
    below: float
    above: float
    """The interval reaches this far below `change` and above `lasting`."""
    launch_margin: float
    least_allowed: float


def part_of(result: Result) -> Part | None:
    """Returns None for a test that may be slower, as one that is accepted or expected to fail."""
    rules, decision, pooling = result.conditions.rules, result.decision, result.decision.pooling
    if not (rules and pooling and decision.interval) or decision.change is None:
        return None
    if rules.acceptance or result.ending.outcome == "skipped" or decision.verdict == "changed":
        return None
    change, lasting = _in_logs(decision.change), _in_logs(pooling.lasting_change)
    low, high = map(_in_logs, decision.interval)
    return Part(
        change=change,
        lasting=lasting,
        below=change - low,
        above=high - lasting,
        launch_margin=pooling.launch_margin,
        least_allowed=_in_logs(-rules.tolerance),
    )


def _in_logs(change: float) -> float:
    return math.log(max(1e-30, 1 + change))


def overall(results: Iterable[Result]) -> Overall | None:
    return pooled([part for result in results if (part := part_of(result))])


def pooled(parts: list[Part]) -> Overall | None:
    """Returns the geometric mean of the changes, in which each test weighs the same."""
    if len(parts) < _LEAST_TESTS:
        return None
    change, lasting = fmean(part.change for part in parts), fmean(part.lasting for part in parts)
    low = change - _margin([(part.below, part.launch_margin) for part in parts])
    high = lasting + _margin([(part.above, part.launch_margin) for part in parts])
    tolerance = round(-math.expm1(fmean(part.least_allowed for part in parts)), 9)
    pooled_change = _RATE.change_of(Estimate(change, low, high, lasting), tolerance, len(parts))
    assert pooled_change.change is not None
    assert pooled_change.interval
    return Overall(
        change=pooled_change.change,
        interval=list(pooled_change.interval),
        verdict=pooled_change.verdict,
        tolerance=tolerance,
        tests=len(parts),
    )


def _margin(margins: list[tuple[float, float]]) -> float:
    """Pools the tests' margins, each of which comes with the part that is due to the launch."""
    # The tests ran in the same processes, so what a launch does to one it may do to all.
    shared = fmean(of_launch for _, of_launch in margins)
    squares = sum(max(0.0, whole**2 - of_launch**2) for whole, of_launch in margins)
    return math.hypot(shared, math.sqrt(squares) / len(margins))
