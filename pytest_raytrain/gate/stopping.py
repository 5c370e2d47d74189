"""When a run has enough rounds. Pure."""

from pytest_raytrain.gate import noise
from pytest_raytrain.gate.compare import compare
from pytest_raytrain.gate.model import Measurement
from pytest_raytrain.gate.rules import Rules


def enough(before: Measurement | None, now: Measurement, rules: Rules, *, saving: bool) -> bool:
    rounds = now.runs[-1].rounds
    calm = len(noise.calm(rounds))
    disturbed = len(rounds) - calm
    if saving:
        # A fixed number: stopping on a verdict would bias what is stored.
        return calm >= rules.save_rounds or disturbed >= rules.max_rounds
    if before is None:
        return max(calm, disturbed) >= rules.min_rounds
    if max(calm, disturbed) >= rules.max_rounds:
        return True
    if calm < rules.min_rounds:
        return False
    comparison = compare(before, now, rules)
    changes = (comparison.throughput, *comparison.metrics.values())
    failed = any(change.verdict == "regressed" and not change.unsettled for change in changes)
    return failed or not any(change.unsettled for change in changes)
