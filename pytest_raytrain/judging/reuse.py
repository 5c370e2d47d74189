"""A result from a file, judged again or made a baseline. Pure."""

from dataclasses import replace

from pytest_raytrain.judging.judged import judged
from pytest_raytrain.model.figures import by_itself
from pytest_raytrain.model.measurement import Measurement
from pytest_raytrain.model.result import Result

_LEAST_WHOLE_ROUNDS = 3


def compared(earlier: list[Result], result: Result, name: str) -> Result:
    """`name` is what to call the file of the earlier results."""
    result = result.but(against=None, saved=None, detectable_drop=None, hot_spots=[])
    result = result.but(changed_inputs=None, other_packages=[], pooling=None)
    now = result.measurement and by_itself(result.measurement)
    if not (result.verdict and now and result.machine):
        return result.but(verdict=None, change=None, interval=None, baseline=None, method=None)
    same = [one for one in earlier if one.test == result.test and one.verdict and one.machine]
    before, profile, why = None, None, f"{name} has no measurement of it"
    for one in same:
        assert one.machine
        if one.machine.name != result.machine.name:
            why = f"in {name} it ran on another class of machine, {one.machine.name}"
        elif one.setting != result.setting:
            why = f"in {name} it has another setting, {one.setting}"
        else:
            before = one.measurement and by_itself(one.measurement)
            profile = one.profile
    again = judged(result, before, now, result.stored_rules, why, profile_before=profile)
    if result.teardown_failed:  # No other baseline would have changed that.
        return again.but(outcome="failed", failure=again.failure or result.failure)
    return again


def why_no_baseline(result: Result, stored: Measurement | None) -> str | None:
    """A save passes whatever its verdict, but must pass in every other way."""
    if not (result.verdict and result.measurement and result.machine):
        return result.note or "it was not measured"
    if result.unfinished:
        return "its run ended before the test did"
    failing = {"regressed", *result.stored_rules.fail_on}
    if result.baseline is None:  # It fails where a baseline of another class could not be compared.
        failing.add("inconclusive")
    verdicts = {result.verdict, *(one.verdict for one in result.metrics.values())}
    if result.teardown_failed or (result.outcome != "passed" and failing.isdisjoint(verdicts)):
        return "it failed for another reason than its verdict"
    now = by_itself(result.measurement)
    whole = sum(len(run.rounds) for run in now.runs) if now else 0
    if now is None or (whole < _LEAST_WHOLE_ROUNDS and result.method == "slices"):
        return "it ran mostly in slices. Measure it with --raytrain-replay=never and no other side"
    failure = judged(result, stored, now, replace(result.stored_rules, purpose="save")).failure
    return failure and " ".join(failure.splitlines()).removesuffix(".")
