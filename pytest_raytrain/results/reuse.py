"""A result from a file, judged again or made a baseline. Pure."""

from dataclasses import replace

from pytest_raytrain.gate.judge import judge
from pytest_raytrain.gate.model import Measurement
from pytest_raytrain.gate.rules import Rules
from pytest_raytrain.results.judged import judged
from pytest_raytrain.results.profiled import with_profiles
from pytest_raytrain.results.result import Result

_LEAST_WHOLE_ROUNDS = 3


def by_itself(measurement: Measurement) -> Measurement | None:
    """Without what made sense only beside the other side. None if it ran only in slices."""
    runs = [
        run.but(rounds=whole)
        for run in measurement.runs
        if (whole := [one.but(pair=None, sliced=None) for one in run.rounds if not one.sliced])
    ]
    return measurement.but(runs=runs) if runs else None


def gate_rules(result: Result) -> Rules:
    """For stored rounds, whatever the run was for. Early result files hold only a tolerance."""
    rules = result.rules or Rules(
        tolerance=Rules.tolerance if result.tolerance is None else result.tolerance
    )
    return replace(
        rules, purpose="gate", side_by_side=False, replayed=False, whole_runs=False, accept=None
    )


def compared(earlier: list[Result], result: Result, name: str) -> Result:
    """`name` is what to call the file of the earlier results."""
    result = result.but(against=None, saved=None, detectable_drop=None, hot_spots=[])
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
    result = judged(result, before, now, gate_rules(result), why)
    return with_profiles(result, profile, result.profile)


def why_no_baseline(result: Result, stored: Measurement | None) -> str | None:
    """A save passes whatever its verdict, but must pass in every other way."""
    if not (result.verdict and result.measurement and result.machine):
        return result.note or "it was not measured"
    failing = {"regressed", *gate_rules(result).fail_on}
    verdicts = {result.verdict, *(one.verdict for one in result.metrics.values())}
    if result.teardown_failed or (result.outcome != "passed" and failing.isdisjoint(verdicts)):
        return "it failed for another reason than its verdict"
    now = by_itself(result.measurement)
    whole = sum(len(run.rounds) for run in now.runs) if now else 0
    if now is None or (whole < _LEAST_WHOLE_ROUNDS and result.method == "slices"):
        return "it ran mostly in slices. Measure it with --raytrain-replay=never and no other side"
    failures = judge(stored, now, replace(gate_rules(result), purpose="save")).failures
    return " ".join(failures).removesuffix(".") or None
