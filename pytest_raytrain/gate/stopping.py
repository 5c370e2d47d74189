"""When a run has enough rounds, and a trainer enough fits. Pure."""

import math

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


def enough_fits(
    before: Measurement | None, now: Measurement, rules: Rules, *, saving: bool
) -> bool:
    """A fit's rounds are the train function's choice, so the budget is counted in whole fits."""
    needed = math.ceil(rules.min_rounds / min(len(run.rounds) for run in now.runs))
    most = (
        needed if before is None and not saving else needed * rules.max_rounds // rules.min_rounds
    )
    if len(now.runs) >= most:
        return True
    quiet = [run for run in now.runs if noise.was_quiet(run)]
    if len(quiet) < needed or saving:
        return len(quiet) >= needed
    comparison = compare(before, now.model_copy(update={"runs": quiet}), rules)
    verdicts = {change.verdict for change in (comparison.throughput, *comparison.metrics.values())}
    return "regressed" in verdicts or "inconclusive" not in verdicts
