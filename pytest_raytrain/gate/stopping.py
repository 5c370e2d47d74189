"""When a test that runs by itself has been measured enough."""

import math
from collections.abc import Collection
from dataclasses import replace
from statistics import median

from pytest_raytrain.gate import stalls
from pytest_raytrain.gate.change import Change
from pytest_raytrain.gate.comparison import compare
from pytest_raytrain.gate.stored import compared_rounds
from pytest_raytrain.model import readings
from pytest_raytrain.model.figures import all_rounds, lasted_s, seconds_per_row
from pytest_raytrain.model.measurement import Measurement, Run
from pytest_raytrain.model.rules import Rules

# A run of shorter rounds is cheap and does not stop early, or it would miss a stall in every tenth.
_CHEAP_S = 3
# A stall that has not come back in this many rounds is taken for a hiccup. Without waiting for it,
# a new stall that recurs would be forgiven as a lone one.
_RECURS_WITHIN = 15
_MOST_ROUNDS = stalls.SHOW_A_PERIOD * _RECURS_WITHIN


def enough(before: Measurement | None, now: Measurement, rules: Rules) -> bool:
    """Returns whether a test that runs by itself has enough rounds, or enough fits."""
    if now.of_fits:
        return _enough_fits(before, now, rules)
    run = now.runs[-1]
    calm = len(readings.undisturbed(run.rounds))
    taken = max(calm, len(run.rounds) - calm)
    if before is None and not rules.saving:
        return taken >= rules.min_rounds
    cheap, most = is_cheap(run), rules.max_rounds
    if taken >= (max(most, _MOST_ROUNDS) if cheap and rules.may_overrun else most):
        return True
    if _awaits_a_stall(run) and (cheap or not rules.saving):
        return False
    if len(run.rounds) - calm >= most:
        return True
    if before is None or rules.saving:
        # The number is fixed, since stopping on a verdict would bias what is stored.
        return calm >= rules.save_rounds
    if calm < rules.min_rounds:
        return False
    # With fewer rounds than the baseline, a cache that fills would look slower. More of them would
    # hardly narrow the interval.
    if calm >= len(readings.counted(readings.counted_runs(before.runs)[-1])):
        return True
    # Even with the same inputs, the least rounds are too few while they are that cheap in all.
    if cheap and (not rules.same_inputs or sum(map(lasted_s, run.rounds)) < _CHEAP_S):
        return False
    changes = compare(before, now, rules).changes.values()
    # With the same inputs, only a drop that comes from outside could fail it.
    if rules.same_inputs and not any(change.beyond_tolerance for change in changes):
        return True
    # The stored interval does not allow for repeated looks. Without this higher bar, a run would
    # stop on its first unlucky rounds, and fail.
    return not cheap and are_clear(changes, part=1.0)


def is_left_to_a_replay(before: Measurement | None, now: Measurement, rules: Rules) -> bool:
    """Returns whether further rounds could not spare a test the replay of its baseline."""
    # Limits are judged on the test's own rounds, and an accepted drop is not replayed.
    if rules.min_rows_per_s is not None or rules.metrics or rules.accept:
        return False
    if before is None:
        return True
    rounds = all_rounds(now)
    if len(rounds) < rules.min_rounds or is_cheap(now.runs[-1]):
        return False
    # Costly rounds that a neighbour disturbed are not made up for, as pairs do not mind it.
    is_disturbed = len(readings.undisturbed(rounds)) < len(rounds)
    return is_disturbed and compare(before, now, rules).verdict in ("regressed", "inconclusive")


def is_cheap(run: Run) -> bool:
    return median(round_.seconds for round_ in run.rounds) < _CHEAP_S


def _awaits_a_stall(run: Run) -> bool:
    """Returns whether more rounds should tell a hiccup from a part of the work."""
    durations = seconds_per_row(compared_rounds(run))
    places = stalls.places(durations)
    return 0 < len(places) < stalls.SHOW_A_PERIOD and len(durations) - places[-1] <= _RECURS_WITHIN


def are_clear(changes: Collection[Change], part: float) -> bool:
    """Returns whether all figures are clear, or one has clearly regressed and so decides."""
    failed = any(change.verdict == "regressed" and change.is_clear(part) for change in changes)
    return failed or all(change.is_clear(part) for change in changes)


def _enough_fits(before: Measurement | None, now: Measurement, rules: Rules) -> bool:
    # A fit's rounds are the train function's choice, so the budget is counted in whole fits.
    most = needed = math.ceil(rules.min_rounds / min(len(run.rounds) for run in now.runs))
    if before or rules.saving:
        most = needed * rules.max_rounds // rules.min_rounds
    quiet = sum(map(readings.was_quiet, now.runs))
    if len(now.runs) >= most or quiet < needed:
        return len(now.runs) >= most
    if rules.saving or before is None:
        return True
    # A fit that looks half a tolerance slower is made again, or one unlucky launch would fail the
    # test or leave it `inconclusive`.
    changes = compare(before, now, rules).changes.values()
    return quiet > needed or not any(
        change.verdict == "regressed" or (change.change or 0) < -change.tolerance / 2
        for change in changes
    )


def enough_repeats(before: Measurement | None, now: Measurement, rules: Rules) -> bool:
    """Returns whether work that is repeated whole is done. It runs twice if it looks slower."""
    if rules.purpose == "save" or len(now.runs) > 1:
        return True
    changes = compare(before, now, rules).changes.values()
    return not any(change.verdict == "regressed" or change.beyond_tolerance for change in changes)


def enough_for_a_turn(now: Measurement, rules: Rules, *, repeats: bool) -> bool:
    """Returns whether a side that has the machine to itself has measured one whole run."""
    if repeats:
        return True
    like_a_save = is_cheap(now.runs[-1]) and not now.of_fits
    return enough(None, now, replace(rules, purpose="save" if like_a_save else "gate"))
