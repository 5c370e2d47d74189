"""From a comparison to a test's result, and to the reasons it fails. Pure."""

import math
from collections.abc import Collection, Iterator

from pytest_raytrain.gate import noise, stages
from pytest_raytrain.gate.compare import Comparison, counted_rounds, metric_value, rate
from pytest_raytrain.gate.model import Measurement
from pytest_raytrain.gate.recovery import RECOVERY
from pytest_raytrain.gate.rules import Rules
from pytest_raytrain.report import messages
from pytest_raytrain.report.cause import explain
from pytest_raytrain.report.messages import amount, number
from pytest_raytrain.report.result import BaselineSummary, MetricResult, Result, StageResult


def with_figures(result: Result, now: Measurement) -> Result:
    rounds = counted_rounds(now)
    seconds = sum(round_.seconds for round_ in rounds)
    batches = sum(round_.batches or 0 for round_ in rounds)
    values = {name: metric_value(now, name) for name in now.metrics}
    return result.model_copy(
        update={
            "unit": now.unit,
            "rows": sum(round_.rows for round_ in rounds),
            "seconds": seconds,
            "rows_per_s": rate(rounds),
            "batches": batches or None,
            "batches_per_s": batches / seconds or None,
            "rounds": len(rounds),
            "disturbed_rounds": sum(noise.is_disturbed(r) for run in now.runs for r in run.rounds),
            "metrics": {
                name: MetricResult(value=value, unit=metric.unit, better=metric.better)
                for name, metric in now.metrics.items()
                if (value := values[name]) is not None
            },
            "bound": stages.bound(rounds),
            "stages": {
                name: StageResult(kind=cost.kind, s_per_row=cost.seconds)
                for name, cost in stages.mean_costs(rounds).items()
            },
            "measurement": now,
        }
    )


def with_verdict(
    result: Result, before: Measurement | None, comparison: Comparison, rules: Rules
) -> Result:
    metrics = {
        name: metric.model_copy(update={"baseline": before and metric_value(before, name)})
        for name, metric in result.metrics.items()
    }
    for name, change in comparison.metrics.items():
        if name in metrics:
            metrics[name] = metrics[name].model_copy(
                update={
                    "verdict": change.verdict,
                    "change": change.change,
                    "interval": change.interval and list(change.interval),
                }
            )
    found, now = comparison.throughput, result.measurement
    adjusted = (result.rows_per_s or 0) * math.exp(comparison.machine_slowdown)
    return result.model_copy(
        update={
            "verdict": comparison.verdict,
            "note": _note(result, before, comparison),
            "tolerance": float(rules.tolerance),
            "change": found.change,
            "interval": found.interval and list(found.interval),
            "adjusted_rows_per_s": None if found.change is None else adjusted,
            "metrics": metrics,
            "stages": _beside(result.stages, before) if before else result.stages,
            "cause": before and now and explain(before, now, comparison, rules.tolerance),
            "baseline": before and _summary(before),
        }
    )


def _beside(own: dict[str, StageResult], before: Measurement) -> dict[str, StageResult]:
    return own | {
        name: StageResult(
            kind=own[name].kind if name in own else cost.kind,
            s_per_row=own[name].s_per_row if name in own else 0.0,
            baseline=cost.seconds,
        )
        for name, cost in stages.mean_costs(counted_rounds(before)).items()
    }


def _summary(before: Measurement) -> BaselineSummary:
    rounds = counted_rounds(before)
    return BaselineSummary(
        rows_per_s=rate(rounds),
        rounds=len(rounds),
        round_rates=[round_.rows / round_.seconds for round_ in rounds],
        runs=len(before.runs),
        commit=before.runs[-1].commit,
        versions=before.runs[-1].versions,
    )


def _note(result: Result, before: Measurement | None, comparison: Comparison) -> str | None:
    if before is None:
        return "no baseline"
    if comparison.verdict == "changed":
        return f"the work changed ({'; '.join(comparison.differences)})"
    if comparison.verdict == "new":
        missing = [name for name, change in comparison.metrics.items() if change.verdict == "new"]
        return f"no baseline for {', '.join(missing)}"
    if comparison.verdict != "inconclusive":
        return None
    if result.measurement and not all(map(noise.was_quiet, result.measurement.runs)):
        return "inconclusive, as other programs disturbed nearly every round"
    if not all(map(noise.was_quiet, before.runs)):
        advice = "" if result.against else "; save it again"
        return f"inconclusive, as other programs disturbed the baseline{advice}"
    if not comparison.probed:
        return (
            "inconclusive, with the machine's speed unknown: rounds are under 0.2 s, "
            "or both Pillow and Python differ from the baseline's"
        )
    if result.against:
        return "inconclusive; longer rounds, or more of them (min_rounds), narrow the interval"
    if abs(comparison.machine_slowdown) > 0.1:
        return "inconclusive, as the machine's speed differs from when the baseline was saved"
    return (
        "inconclusive; more baseline runs (--raytrain-extend) or longer rounds narrow the interval"
    )


def broken_limits(result: Result, rules: Rules) -> Iterator[str]:
    """Plain floors and ceilings, which need no baseline and are never adjusted."""
    floor, measured = rules.min_rows_per_s, result.rows_per_s or 0
    if floor is not None and measured < floor:
        yield (
            f"Throughput is {number(measured)} {result.unit}/s, "
            f"below the floor of {number(floor)} that min_rows_per_s sets."
        )
    for name, gate in rules.metrics.items():
        if (metric := result.metrics.get(name)) is None:
            yield (
                f"The marker gates the metric {name}, which this test did not record. "
                f"It recorded: {', '.join(result.metrics) or 'none'}."
            )
        elif gate.min is not None and metric.value < gate.min:
            yield f"{name} is {amount(metric.value, metric.unit)}, below its min of {gate.min:g}."
        elif gate.max is not None and metric.value > gate.max:
            yield f"{name} is {amount(metric.value, metric.unit)}, above its max of {gate.max:g}."


def failed_verdicts(
    result: Result, comparison: Comparison, rules: Rules, fail_on: Collection[str], option: str
) -> list[str]:
    """Each gated metric counts by itself: a worse verdict that passes hides none that fails."""
    failing = {"regressed", *fail_on}
    reasons = []
    verdicts = []
    if (verdict := comparison.throughput.verdict) in failing:
        verdicts.append(verdict)
        if verdict == "changed":
            lines = ["The work differs from the baseline's, so their speeds cannot be compared."]
            reasons.append("\n  ".join(lines + comparison.differences))
        elif verdict == "new":
            reasons.append(f"Nothing to compare with: {result.note}.")
        else:
            reasons.append(messages.throughput_change(result, regressed=verdict == "regressed"))
    for name, metric in result.metrics.items():
        if metric.verdict in failing and result.baseline is not None:
            verdicts.append(metric.verdict)
            reasons.append(
                f"The baseline has no samples of {name}."
                if metric.verdict == "new"
                else messages.metric_change(name, metric, rules.tolerance_of(name))
            )
            if name == RECOVERY:
                reasons += messages.recovery_parts(result)
    if result.cause and reasons:
        reasons += messages.cause(result)
    if reasons and not {"regressed", "changed"} & set(verdicts):
        reasons.append(f"The verdict is {verdicts[0]}, which {option} does not accept.")
    if set(verdicts) - {"inconclusive"}:
        reasons.append(messages.ACCEPT if result.against else messages.SAVE)
    return reasons
