"""When a measurement has enough rounds, or enough fits."""

import math

from pytest_raytrain.gate import noise
from pytest_raytrain.gate.comparison import compare
from pytest_raytrain.gate.model import Measurement
from pytest_raytrain.gate.rules import Rules


def enough(before: Measurement | None, now: Measurement, rules: Rules) -> bool:
    return (_enough_fits if now.of_fits else _enough_rounds)(before, now, rules)


def _enough_rounds(before: Measurement | None, now: Measurement, rules: Rules) -> bool:
    rounds = now.runs[-1].rounds
    calm = len(noise.undisturbed(rounds))
    disturbed = len(rounds) - calm
    if rules.saving:
        # A fixed number: stopping on a verdict would bias what is stored.
        return calm >= rules.save_rounds or disturbed >= rules.max_rounds
    if before is None:
        return max(calm, disturbed) >= rules.min_rounds
    if max(calm, disturbed) >= rules.max_rounds:
        return True
    if calm < rules.min_rounds:
        return False
    changes = compare(before, now, rules).changes.values()
    failed = any(change.verdict == "regressed" and not change.unsettled for change in changes)
    return failed or not any(change.unsettled for change in changes)


def _enough_fits(before: Measurement | None, now: Measurement, rules: Rules) -> bool:
    """A fit's rounds are the train function's choice, so the budget is counted in whole fits."""
    most = needed = math.ceil(rules.min_rounds / min(len(run.rounds) for run in now.runs))
    if before or rules.saving:
        most = needed * rules.max_rounds // rules.min_rounds
    if len(now.runs) >= most:
        return True
    quiet = list(filter(noise.was_quiet, now.runs))
    if len(quiet) < needed:
        return False
    if rules.saving:
        return True
    changes = compare(before, now, rules).changes
    if any(change.verdict == "regressed" for change in changes.values()):
        return len(quiet) > needed  # One unlucky fit is not to fail a test.
    # Where the baseline is what leaves the verdict open, more of the same would not close it.
    at_best = compare(before, now.but(runs=(quiet * most)[:most]), rules).changes
    return not any(
        change.verdict == "inconclusive"
        and (
            at_best[name].verdict != "inconclusive" or (change.change or 0) < -change.tolerance / 2
        )
        for name, change in changes.items()
    )
