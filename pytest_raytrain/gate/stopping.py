"""When a run has enough rounds, and a trainer enough fits. Pure."""

import math

from pytest_raytrain.gate import noise
from pytest_raytrain.gate.compare import Change, compare
from pytest_raytrain.gate.model import Measurement, Run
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
    quiet = noise.quiet_runs(now.runs)
    if len(quiet) < needed or not noise.was_quiet(quiet[0]):
        return False
    if saving:
        return True
    changes = _gated(before, now, quiet, rules)
    if any(change.verdict == "regressed" for change in changes.values()):
        return len(quiet) > needed  # One unlucky fit is not to fail a test.
    # Where the baseline is what leaves the verdict open, more of the same would not close it.
    at_best = _gated(before, now, (quiet * most)[:most], rules)
    return not any(
        change.verdict == "inconclusive"
        and (
            at_best[name].verdict != "inconclusive"
            or (change.change or 0) < -rules.tolerance_of(name) / 2
        )
        for name, change in changes.items()
    )


def _gated(
    before: Measurement | None, now: Measurement, runs: list[Run], rules: Rules
) -> dict[str | None, Change]:
    comparison = compare(before, now.model_copy(update={"runs": runs}), rules)
    return {None: comparison.throughput} | comparison.metrics
