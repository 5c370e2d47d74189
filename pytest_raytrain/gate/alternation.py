"""In which order two sides are run, and when they have been run enough."""

from collections.abc import Sequence

from pytest_raytrain.gate import noise
from pytest_raytrain.gate.change import Change
from pytest_raytrain.gate.comparison import compare
from pytest_raytrain.gate.model import Measurement
from pytest_raytrain.gate.rules import Rules

LEAST_PAIRS, MOST_PAIRS = 2, 6


def order(pair: int) -> tuple[int, int]:
    """0 is the other side. ABBA gives each the same share of a steady drift."""
    return (1, 0) if pair % 2 else (0, 1)


def joined(measurements: Sequence[Measurement]) -> Measurement:
    """One side's runs."""
    runs = [run for one in measurements for run in one.runs]
    metrics = {name: metric for one in measurements for name, metric in one.metrics.items()}
    return measurements[0].but(runs=runs, metrics=metrics)


def enough_pairs(before: Sequence[Measurement], now: Sequence[Measurement], rules: Rules) -> bool:
    if (pairs := min(len(before), len(now))) >= MOST_PAIRS:
        return True
    if pairs < LEAST_PAIRS:
        return False
    sides = joined(before), joined(now)
    comparison = compare(*sides, rules)
    if comparison.verdict == "changed":
        return True
    if any(sum(map(noise.was_quiet, side.runs)) < LEAST_PAIRS for side in sides):
        return False
    changes = comparison.changes.values()
    if any(map(_beyond_doubt, changes)):
        return True
    return all(change.verdict not in ("regressed", "inconclusive") for change in changes)


def _beyond_doubt(change: Change) -> bool:
    """Every look is another chance of a false alarm, so an early one must clear a higher bar."""
    return change.verdict == "regressed" and (
        not change.interval or change.interval[1] < -change.tolerance
    )
