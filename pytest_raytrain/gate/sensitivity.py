"""How small a drop a baseline can detect."""

import math

from pytest_raytrain.gate import noise
from pytest_raytrain.gate.comparison import HALF, can_halve, compare
from pytest_raytrain.gate.model import Measurement
from pytest_raytrain.gate.rules import Rules

# Half of an interval's one side is 0.8 standard errors, which four runs in five stay within.
_MARGIN = 0.5


def detectable_drop(baseline: Measurement, rules: Rules) -> tuple[float, float]:
    """The least steady drop that fails about four comparisons in five, and the tolerance.

    That is for a machine in the state in which it was saved.
    """
    run = noise.counted_runs(baseline.runs)[-1]
    again = baseline.but(runs=[run.but(rounds=noise.counted(run)[: rules.max_rounds])])
    found = compare(baseline, again, rules).throughput
    assert found.interval is not None
    assert found.lasting is not None
    error = math.log1p(found.interval[1]) - math.log1p(found.lasting)
    drop = -math.expm1(-max(error, -math.log1p(-found.tolerance)) - _MARGIN * error)
    if noise.was_quiet(run) and can_halve(baseline, again):
        drop = min(drop, max(HALF, found.tolerance))
    return drop, found.tolerance
