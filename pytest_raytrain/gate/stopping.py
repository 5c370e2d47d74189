"""When a measurement has enough rounds, or enough fits."""

import math
from statistics import median

from pytest_raytrain.gate import noise, stalls
from pytest_raytrain.gate.comparison import compare
from pytest_raytrain.gate.figures import durations
from pytest_raytrain.gate.model import Measurement, Run
from pytest_raytrain.gate.rules import Rules

_CHEAP_S = 3
_OVERRUN_ROUNDS = stalls.SHOW_A_PERIOD * stalls.RECURS_WITHIN


def enough(before: Measurement | None, now: Measurement, rules: Rules) -> bool:
    return (_enough_fits if now.of_fits else _enough_rounds)(before, now, rules)


def _enough_rounds(before: Measurement | None, now: Measurement, rules: Rules) -> bool:
    run = now.runs[-1]
    calm = len(noise.undisturbed(run.rounds))
    disturbed = len(run.rounds) - calm
    if before is None and not rules.saving:
        return max(calm, disturbed) >= rules.min_rounds
    most = max(rules.max_rounds, _OVERRUN_ROUNDS) if rules.may_overrun else rules.max_rounds
    if max(calm, disturbed) >= most:
        return True
    if _awaits_a_stall(None if rules.saving else before, now, rules):
        return False
    if before is None or rules.saving:
        # A fixed number: stopping on a verdict would bias what is stored.
        return calm >= rules.save_rounds or disturbed >= rules.max_rounds
    if max(calm, disturbed) >= rules.max_rounds:
        return True
    # What happens only now and then gets as many chances to show as it had in the baseline.
    usual = len(noise.counted(noise.counted_runs(before.runs)[-1])) if is_cheap(run) else 0
    if calm < max(rules.min_rounds, usual):
        return False
    changes = compare(before, now, rules).changes.values()
    failed = any(change.verdict == "regressed" and not change.unsettled for change in changes)
    return failed or not any(change.unsettled for change in changes)


def is_cheap(run: Run) -> bool:
    return median(one.seconds for one in run.rounds) < _CHEAP_S


def _awaits_a_stall(before: Measurement | None, now: Measurement, rules: Rules) -> bool:
    """Whether more rounds should tell a hiccup from a part of the work. A save has no `before`."""
    run = noise.with_disturbed(now.runs[-1])
    seconds = durations(run)
    found = stalls.places(seconds)
    if not 0 < len(found) < stalls.SHOW_A_PERIOD:
        return False
    if len(seconds) - 1 - found[-1] >= stalls.RECURS_WITHIN:
        return False
    if before is None or is_cheap(run):
        return is_cheap(run)
    # Long rounds are worth it only if the stalls alone would fail the test.
    rest = [one for place, one in enumerate(noise.counted(run)) if place not in found]
    with_them, without = (
        compare(before, one, rules).throughput.verdict
        for one in (now, now.but(runs=[run.but(rounds=rest)]))
    )
    return with_them == "regressed" and without != "regressed"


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


def enough_repeats(before: Measurement | None, now: Measurement, rules: Rules) -> bool:
    """For work whose rounds are the test's choice: only a failure is measured a second time."""
    if rules.purpose == "save" or len(now.runs) > 1:
        return True
    return compare(before, now, rules).verdict != "regressed"
