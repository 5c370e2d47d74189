"""Filling in a result from its rounds, and from the judgement of them."""

import math
from collections.abc import Sequence

from pytest_raytrain.explain import hot_spots, stages
from pytest_raytrain.explain.cause import find_cause
from pytest_raytrain.explain.explanation import explain
from pytest_raytrain.gate.change import Change
from pytest_raytrain.gate.comparison import Comparison
from pytest_raytrain.gate.judge import judge
from pytest_raytrain.model import readings
from pytest_raytrain.model.figures import all_rounds, counted_rounds, metric_values, rate
from pytest_raytrain.model.measurement import UNDER_FAULTS, Measurement
from pytest_raytrain.model.profile import Profile
from pytest_raytrain.model.result import BaselineResult, MetricResult, Pooling, Result, StageResult
from pytest_raytrain.model.rules import Rules
from pytest_raytrain.report import verdict
from pytest_raytrain.report.cause import cause_text
from pytest_raytrain.text import short_commit


def with_figures(result: Result, now: Measurement) -> Result:
    rounds = counted_rounds(now)
    seconds = sum(round_.seconds for round_ in rounds)
    batches = sum(round_.batches or 0 for round_ in rounds)
    nodes = result.machine.facts.get("nodes", "1") if result.machine else "1"
    bound, explanation = explain(now, on_one_machine=nodes == "1")
    return result.but(
        advice=verdict.advice(now),
        guessed=now.runs[-1].guessed,
        unit=now.unit,
        rows=sum(round_.rows for round_ in rounds),
        seconds=seconds,
        rows_per_s=rate(rounds),
        batches=batches or None,
        batches_per_s=batches / seconds or None,
        rounds=len(rounds),
        disturbed_rounds=len(all_rounds(now)) - len(readings.undisturbed(all_rounds(now))),
        coarse_clocks=readings.has_coarse_clocks(now.runs),
        metrics={
            name: MetricResult(
                value=value, unit=now.metrics[name].unit, better=now.metrics[name].better
            )
            for name, value in metric_values(now).items()
        },
        bound=bound,
        explanation=explanation,
        stages={
            name: StageResult(kind=cost.kind, s_per_row=cost.seconds)
            for name, cost in stages.mean_costs(rounds).items()
        },
        measurement=now,
    )


def judged(
    result: Result,
    before: Measurement | None,
    now: Measurement,
    rules: Rules,
    why_absent: str = verdict.NO_BASELINE,
    *,
    profile_before: Profile | None = None,
    remarks: Sequence[str] = (),
    elsewhere: Measurement | None = None,
) -> Result:
    """The result of that test with these rounds and its own profile, whatever figures it had.

    `why_absent` is its note if there are no rounds to compare with. `remarks` are whole
    sentences, which join its note and any failure. `elsewhere` is as for `judge`.
    """
    result = with_figures(result, now)
    judgement = judge(before, now, rules, elsewhere)
    comparison, found = judgement.comparison, judgement.comparison.throughput
    is_cleared = rules.same_inputs and comparison.verdict == "ok"
    cause = find_cause(before, now, comparison) if before and not is_cleared else None
    usual = metric_values(before) if before else {}
    metrics = {name: one.but(baseline=usual.get(name)) for name, one in result.metrics.items()}
    for name, one in comparison.metrics.items():
        interval = one.interval and list(one.interval)
        metrics[name] = metrics[name].but(verdict=one.verdict, change=one.change, interval=interval)
    adjusted = (result.rows_per_s or 0) * math.exp(comparison.machine_slowdown)
    result = result.but(
        verdict=comparison.verdict,
        accepted=rules.accept.reason if rules.accept and judgement.accepted else None,
        method=_method(before, comparison, rules),
        note=verdict.note(before, now, comparison, rules, why_absent),
        cause=cause_text(cause, now, result) if cause else None,
        rules=rules,
        tolerance=float(found.tolerance),
        change=found.change,
        interval=found.interval and list(found.interval),
        pooling=_pooling(found),
        adjusted_rows_per_s=None if found.change is None else adjusted,
        metrics=metrics,
        stages=_beside(result.stages, before) if before else result.stages,
        baseline=before and _baseline(before, profile_before if result.profile else None),
    )
    result = result.but(hot_spots=hot_spots.named(result, cause.stage if cause else None))
    failure = "\n".join(verdict.failure_lines(result, before, judgement, remarks)) or None
    return result.but(
        outcome="failed" if failure else "passed",
        failure=failure,
        note=verdict.with_remarks(result.note, remarks),
    )


def wants_profile(result: Result, when: str) -> bool:
    """`when` is the value of --raytrain-profile."""
    under_faults = result.measurement and result.measurement.kind == UNDER_FAULTS
    if result.verdict is None or under_faults or when == "never":
        return False
    return when == "always" or (hot_spots.has_slowed(result) and result.failure is not None)


def _pooling(found: Change) -> Pooling | None:
    if found.lasting is None or found.launch_margin is None:
        return None
    return Pooling(lasting_change=found.lasting, launch_margin=found.launch_margin)


def _method(before: Measurement | None, comparison: Comparison, rules: Rules) -> str | None:
    if before is None:
        return "inputs" if rules.same_inputs and not comparison.differences else None
    if not rules.side_by_side:
        return "stored"
    if rules.whole_runs:
        return "runs"
    return "slices" if comparison.sliced else "rounds"


def _beside(own: dict[str, StageResult], before: Measurement) -> dict[str, StageResult]:
    return own | {
        name: own.get(name, StageResult(kind=cost.kind, s_per_row=0.0)).but(baseline=cost.seconds)
        for name, cost in stages.mean_costs(counted_rounds(before)).items()
    }


def _baseline(before: Measurement, profile: Profile | None) -> BaselineResult:
    rounds, runs = counted_rounds(before), readings.counted_runs(before.runs)
    return BaselineResult(
        rows_per_s=rate(rounds),
        rounds=len(rounds),
        round_rates=[round_.rows / round_.seconds for round_ in rounds],
        runs=len(runs),
        commit=runs[-1].commit and short_commit(runs[-1].commit),
        versions=runs[-1].versions,
        measurement=before,
        profile=profile,
    )
