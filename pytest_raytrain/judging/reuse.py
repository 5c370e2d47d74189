"""Judging a result from a file again, against another file or as a baseline to be."""

from dataclasses import replace

from pytest_raytrain.judging.explaining import explain_result
from pytest_raytrain.judging.judged import judge_result
from pytest_raytrain.model.figures import by_itself
from pytest_raytrain.model.measurement import Measurement
from pytest_raytrain.model.observed import Observed
from pytest_raytrain.model.result import Changed, Decision, Result

_LEAST_WHOLE_ROUNDS = 3


def compared(earlier: list[Result], result: Result, name: str) -> Result:
    """`earlier` are the results of the same test in the file that is called `name`."""
    result = result.but(against=None, changed=Changed()).ended(saved=None, detectable_drop=None)
    machine, setting = result.conditions.machine, result.conditions.setting
    observed = _by_itself(result)
    if not (result.decision.verdict and observed.measurement and machine):
        return result.but(decision=Decision(), diagnosis=result.diagnosis.but(hot_spots=[]))
    before, why_absent = Observed(), f"{name} has no measurement of it"
    for candidate in earlier:
        there = candidate.conditions
        if not (candidate.decision.verdict and there.machine):
            continue
        if there.machine.name != machine.name:
            why_absent = f"in {name} it ran on another class of machine, {there.machine.name}"
        elif there.setting != setting:
            why_absent = f"in {name} it has another setting, {there.setting}"
        else:
            before = _by_itself(candidate)
    judged = judge_result(result.but(observed=observed), before.measurement, result.stored_rules)
    again = explain_result(replace(judged, why_absent=why_absent, profile_before=before.profile))
    if result.ending.teardown_failed:  # No other baseline would have changed that.
        return again.ended(outcome="failed", failure=again.ending.failure or result.ending.failure)
    return again


def why_no_baseline(result: Result, stored: Measurement | None) -> str | None:
    """A save passes whatever its verdict, but must pass in every other way."""
    decision, ending = result.decision, result.ending
    if not (decision.verdict and result.observed.measurement and result.conditions.machine):
        return ending.note or "it was not measured"
    if result.observed.measurement.untimed:
        return "it was only counted. To store its counts, run pytest with --raytrain-save too"
    if ending.unfinished:
        return "its run ended before the test did"
    failing = {"regressed", *result.stored_rules.fail_on}
    if decision.baseline is None:  # It fails where another class's baseline could not be compared.
        failing.add("inconclusive")
    verdicts = {decision.verdict, *(metric.verdict for metric in result.figures.metrics.values())}
    if ending.teardown_failed or (ending.outcome != "passed" and failing.isdisjoint(verdicts)):
        return "it failed for another reason than its verdict"
    observed = _by_itself(result)
    now = observed.measurement
    whole_rounds = sum(len(run.rounds) for run in now.runs) if now else 0
    if now is None or (whole_rounds < _LEAST_WHOLE_ROUNDS and decision.method == "slices"):
        return "it ran mostly in slices. Measure it with --raytrain-replay=never and no other side"
    rules = replace(result.stored_rules, purpose="save")
    as_a_save = explain_result(judge_result(result.but(observed=observed), stored, rules))
    failure = as_a_save.ending.failure
    return failure and " ".join(failure.splitlines()).removesuffix(".")


def _by_itself(result: Result) -> Observed:
    measurement = result.observed.measurement
    return result.observed.but(measurement=by_itself(measurement) if measurement else None)
