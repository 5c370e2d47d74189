"""Completing a result: its figures, what limits it, why it fell, and its verdict in words."""

import math

from pytest_raytrain.explain import hot_spots, stages
from pytest_raytrain.explain.cause import find_cause
from pytest_raytrain.explain.explanation import explain
from pytest_raytrain.gate.change import Change
from pytest_raytrain.gate.counts import CountChange
from pytest_raytrain.judging.judged import Judged
from pytest_raytrain.model import readings
from pytest_raytrain.model.counts import COUNTS
from pytest_raytrain.model.figures import all_rounds, counted_rounds, metric_values, rate
from pytest_raytrain.model.measurement import Measurement
from pytest_raytrain.model.profile import Profile
from pytest_raytrain.model.result import (
    BaselineResult,
    CountResult,
    Decision,
    Diagnosis,
    Figures,
    Method,
    MetricResult,
    Pooling,
    Result,
    StageResult,
)
from pytest_raytrain.report import counts, verdict
from pytest_raytrain.report.cause import cause_text
from pytest_raytrain.text import short_commit


def explain_result(judged: Judged) -> Result:
    before, now, rules = judged.before, judged.now, judged.rules
    comparison = judged.comparison
    is_cleared = rules.same_inputs and comparison.verdict == "ok"
    cause = find_cause(before, now, comparison) if before and not is_cleared else None
    result = judged.result.but(
        conditions=judged.result.conditions.but(rules=rules),
        decision=_decision(judged),
        figures=_figures(now, before, comparison.metrics, comparison.counts),
        diagnosis=_diagnosis(judged.result, now, before),
    )
    diagnosis = result.diagnosis.but(
        cause=cause_text(cause, now, result, comparison.counts) if cause else None,
        hot_spots=hot_spots.named(result, cause.stage if cause else None),
    )
    result = result.but(diagnosis=diagnosis)
    note = verdict.note(before, now, comparison, rules, judged.why_absent)
    if judged.judgement.by_counts and judged.counted and not comparison.differences:
        note = counts.not_compared(judged.counted, now, comparison.counts)
    lines = verdict.failure_lines(result.ended(note=note), before, judged.judgement, judged.remarks)
    failure = "\n".join(lines) or None
    return result.ended(
        outcome="failed" if failure else "passed",
        failure=failure,
        note=verdict.with_remarks(note, judged.remarks),
    )


def explain_unjudged(result: Result) -> Result:
    """Completes the result of a test that did not reach the gate, as far as it has measured."""
    if (now := result.observed.measurement) is None:
        return result
    return result.but(figures=_figures(now, None, {}, {}), diagnosis=_diagnosis(result, now, None))


def _decision(judged: Judged) -> Decision:
    comparison, accept = judged.comparison, judged.rules.accept
    throughput, adjusted_rate, pooling = comparison.throughput, None, None
    if throughput.change is not None:
        adjusted_rate = rate(counted_rounds(judged.now)) * math.exp(comparison.machine_slowdown)
    if throughput.lasting is not None and throughput.launch_margin is not None:
        pooling = Pooling(lasting_change=throughput.lasting, launch_margin=throughput.launch_margin)
    # A profile of the baseline is of use only beside one of today's code.
    profile_before = judged.profile_before if judged.result.observed.profile else None
    return Decision(
        verdict=comparison.verdict,
        method=_method(judged),
        accepted=accept.reason if accept and judged.judgement.accepted else None,
        tolerance=throughput.tolerance,
        change=throughput.change,
        interval=_interval(throughput),
        adjusted_rows_per_s=adjusted_rate,
        pooling=pooling,
        baseline=_baseline(judged.before, profile_before) if judged.before else None,
    )


def _interval(change: Change) -> list[float] | None:
    return list(change.interval) if change.interval else None


def _method(judged: Judged) -> Method | None:
    rules, comparison = judged.rules, judged.comparison
    if judged.judgement.by_counts:
        return None if comparison.verdict == "new" else "counts"
    if judged.before is None:
        return "inputs" if rules.same_inputs and not comparison.differences else None
    if not rules.side_by_side:
        return "stored"
    if rules.whole_runs:
        return "runs"
    return "slices" if comparison.sliced else "rounds"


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


def _counts(now: Measurement, changes: dict[str, CountChange]) -> dict[str, CountResult]:
    results = {}
    for name, kind in COUNTS.items():
        if change := changes.get(name):
            place = change.place if counts.is_shown(change) else None
            results[name] = CountResult(
                value=change.now,
                unit=kind.unit,
                baseline=change.before,
                verdict="regressed" if change.has_regressed else "ok",
                place=counts.place_text(name, place) if place else None,
            )
        elif count := (now.counts or {}).get(name):
            results[name] = CountResult(value=count.value, unit=kind.unit)
    return results


def _figures(
    now: Measurement,
    before: Measurement | None,
    gated: dict[str, Change],
    count_changes: dict[str, CountChange],
) -> Figures:
    if now.untimed:
        rows = sum(round_.rows for round_ in all_rounds(now))
        return Figures(unit=now.unit, rows=rows, counts=_counts(now, count_changes))
    values_before = metric_values(before) if before else {}
    metrics = {}
    for name, value in metric_values(now).items():
        change = gated.get(name)
        metrics[name] = MetricResult(
            value=value,
            unit=now.metrics[name].unit,
            better=now.metrics[name].better,
            baseline=values_before.get(name),
            verdict=change.verdict if change else None,
            change=change.change if change else None,
            interval=_interval(change) if change else None,
        )
    rounds = counted_rounds(now)
    seconds = sum(round_.seconds for round_ in rounds)
    batches = sum(round_.batches or 0 for round_ in rounds)
    return Figures(
        unit=now.unit,
        rows=sum(round_.rows for round_ in rounds),
        seconds=seconds,
        rows_per_s=rate(rounds),
        batches=batches or None,
        batches_per_s=batches / seconds or None,
        rounds=len(rounds),
        disturbed_rounds=len(all_rounds(now)) - len(readings.undisturbed(all_rounds(now))),
        coarse_clocks=readings.has_coarse_clocks(now.runs),
        metrics=metrics,
        counts=_counts(now, count_changes),
    )


def _diagnosis(result: Result, now: Measurement, before: Measurement | None) -> Diagnosis:
    if now.untimed:
        return Diagnosis(guessed=now.runs[-1].guessed)
    machine = result.conditions.machine
    on_one_machine = machine is None or machine.facts.get("nodes", "1") == "1"
    bound, explanation = explain(now, on_one_machine=on_one_machine)
    costs = stages.mean_costs(counted_rounds(now))
    costs_before = stages.mean_costs(counted_rounds(before)) if before else {}
    return Diagnosis(
        bound=bound,
        explanation=explanation,
        stages={
            name: StageResult(
                kind=(costs_before | costs)[name].kind,
                s_per_row=costs[name].seconds if name in costs else 0.0,
                baseline=costs_before[name].seconds if name in costs_before else None,
            )
            for name in costs | costs_before
        },
        advice=verdict.advice(now),
        guessed=now.runs[-1].guessed,
    )
