"""Filling in a result from its rounds, and from the judgement of them."""

import math

from pytest_raytrain.gate import noise, stages
from pytest_raytrain.gate.figures import counted_rounds, metric_values, rate
from pytest_raytrain.gate.judge import NO_BASELINE, judge
from pytest_raytrain.gate.model import Measurement
from pytest_raytrain.gate.pairs import pairs_by_run
from pytest_raytrain.gate.reasons import advice
from pytest_raytrain.gate.rules import Rules
from pytest_raytrain.results.result import BaselineResult, MetricResult, Result, StageResult
from pytest_raytrain.text import short_commit


def with_figures(result: Result, now: Measurement) -> Result:
    rounds = counted_rounds(now)
    seconds = sum(round_.seconds for round_ in rounds)
    batches = sum(round_.batches or 0 for round_ in rounds)
    return result.but(
        advice=advice(now),
        guessed=now.runs[-1].guessed,
        unit=now.unit,
        rows=sum(round_.rows for round_ in rounds),
        seconds=seconds,
        rows_per_s=rate(rounds),
        batches=batches or None,
        batches_per_s=batches / seconds or None,
        rounds=len(rounds),
        disturbed_rounds=sum(noise.is_disturbed(r) for run in now.runs for r in run.rounds),
        metrics={
            name: MetricResult(
                value=value, unit=now.metrics[name].unit, better=now.metrics[name].better
            )
            for name, value in metric_values(now).items()
        },
        bound=stages.bound(rounds),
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
    why_absent: str = NO_BASELINE,
) -> Result:
    """The result of that test with these rounds, whatever figures it had."""
    result = with_figures(result, now)
    judgement = judge(before, now, rules, why_absent=why_absent)
    comparison, found = judgement.comparison, judgement.comparison.throughput
    usual = metric_values(before) if before else {}
    metrics = {name: one.but(baseline=usual.get(name)) for name, one in result.metrics.items()}
    for name, one in comparison.metrics.items():
        interval = one.interval and list(one.interval)
        metrics[name] = metrics[name].but(verdict=one.verdict, change=one.change, interval=interval)
    adjusted = (result.rows_per_s or 0) * math.exp(comparison.machine_slowdown)
    return result.but(
        outcome="failed" if judgement.failures else "passed",
        failure="\n".join(judgement.failures) or None,
        verdict=comparison.verdict,
        accepted=judgement.accepted,
        method=_method(before, now, rules) if before else None,
        note=judgement.note,
        cause=judgement.cause,
        rules=rules,
        tolerance=float(found.tolerance),
        change=found.change,
        interval=found.interval and list(found.interval),
        adjusted_rows_per_s=None if found.change is None else adjusted,
        metrics=metrics,
        stages=_beside(result.stages, before) if before else result.stages,
        baseline=before and _baseline(before),
    )


def _method(before: Measurement, now: Measurement, rules: Rules) -> str:
    if not rules.side_by_side:
        return "stored"
    if rules.whole_runs:
        return "runs"
    runs = pairs_by_run(before.runs, now.runs)
    return "slices" if any(pair.sliced for run in runs for pair in run) else "rounds"


def _beside(own: dict[str, StageResult], before: Measurement) -> dict[str, StageResult]:
    return own | {
        name: own.get(name, StageResult(kind=cost.kind, s_per_row=0.0)).but(baseline=cost.seconds)
        for name, cost in stages.mean_costs(counted_rounds(before)).items()
    }


def _baseline(before: Measurement) -> BaselineResult:
    rounds, runs = counted_rounds(before), noise.counted_runs(before.runs)
    return BaselineResult(
        rows_per_s=rate(rounds),
        rounds=len(rounds),
        round_rates=[round_.rows / round_.seconds for round_ in rounds],
        runs=len(runs),
        commit=runs[-1].commit and short_commit(runs[-1].commit),
        versions=runs[-1].versions,
        measurement=before,
    )
