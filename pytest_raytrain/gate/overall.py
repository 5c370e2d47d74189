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
    """The interval's margins, below `change` and above `lasting`."""
    launch_margin: float
    least_allowed: float


def part_of(result: Result) -> Part | None:
    """A test that may be slower, as one that is accepted or expected to fail, is left out."""
    rules, pooling = result.conditions.rules, result.decision.pooling
    if not (rules and pooling and result.decision.interval) or result.decision.change is None:
        return None
    if (
        rules.acceptance
        or result.ending.outcome == "skipped"
        or result.decision.verdict == "changed"
    ):
        return None
    fractions = (
        result.decision.change,
        pooling.lasting_change,
        *result.decision.interval,
        -rules.tolerance,
    )
    change, lasting, low, high, least = (math.log(max(1e-30, 1 + part)) for part in fractions)
    return Part(change, lasting, change - low, high - lasting, pooling.launch_margin, least)


def overall(results: Iterable[Result]) -> Overall | None:
    return pooled([part for result in results if (part := part_of(result))])


def pooled(parts: list[Part]) -> Overall | None:
    """The geometric mean, in which each test weighs the same."""
    if len(parts) < _LEAST_TESTS:
        return None
    # The tests ran in the same processes, so what a launch does to one it may do to all.
    shared = fmean(part.launch_margin for part in parts)

    def margin(each: list[float]) -> float:
        squares = (
            whole**2 - part.launch_margin**2 for whole, part in zip(each, parts, strict=True)
        )
        return math.hypot(shared, math.sqrt(sum(max(0.0, own) for own in squares)) / len(parts))

    change, lasting = fmean(part.change for part in parts), fmean(part.lasting for part in parts)
    low = change - margin([part.below for part in parts])
    high = lasting + margin([part.above for part in parts])
    tolerance = round(-math.expm1(fmean(part.least_allowed for part in parts)), 9)
    found = _RATE.judged(Estimate(change, low, high, lasting), tolerance, len(parts))
    assert found.change is not None
    assert found.interval
    return Overall(
        change=found.change,
        interval=list(found.interval),
        verdict=found.verdict,
        tolerance=tolerance,
        tests=len(parts),
    )
