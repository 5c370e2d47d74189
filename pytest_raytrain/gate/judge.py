"""Whether a measurement passes, and why not: against a stored baseline and side by side alike."""

from collections.abc import Iterator
from dataclasses import dataclass

from pytest_raytrain.gate import noise, reasons
from pytest_raytrain.gate.change import Change
from pytest_raytrain.gate.comparison import Comparison, compare
from pytest_raytrain.gate.explanation import explain
from pytest_raytrain.gate.figures import counted_rounds, metric_values, rate
from pytest_raytrain.gate.model import Measurement
from pytest_raytrain.gate.rules import Rules
from pytest_raytrain.text import amount, number

NO_BASELINE = "no baseline"


@dataclass(frozen=True)
class Judgement:
    comparison: Comparison
    note: str | None
    """Why it was not compared, or not conclusive."""
    cause: str | None
    failures: list[str]
    """Empty if it passes."""
    accepted: str | None = None
    """The reason why a verdict that would fail it does not."""


def judge(
    before: Measurement | None, now: Measurement, rules: Rules, *, why_absent: str = NO_BASELINE
) -> Judgement:
    """`why_absent` is what to say if there is no `before`."""
    comparison = compare(before, now, rules)
    failures = list(broken_limits(now, rules))
    failing = _failing(comparison, rules)
    if before is None:
        if failing:
            failures += reasons.nothing_to_compare(why_absent, rules)
        return Judgement(comparison, why_absent, None, failures)
    cause = explain(before, now, comparison)
    refused = [name for name in failing if not _is_accepted(comparison.changes[name], rules)]
    accepted = rules.accept.reason if rules.accept and failing and not refused else None
    if rules.saving and not noise.any_quiet(now.runs):
        failures.append(reasons.TOO_DISTURBED)
    elif refused:
        failures += reasons.failed_verdicts(before, now, comparison, rules, refused, cause)
    note = reasons.note(before, now, comparison, rules)
    return Judgement(comparison, note, cause, failures, accepted)


def _is_accepted(change: Change, rules: Rules) -> bool:
    if rules.accept is None or rules.saving or change.verdict in ("new", "improved"):
        return False
    # Work that changed has no figure, unless only its rows differ a little.
    return round(-(change.overruled or change.change or 0.0), 9) <= rules.accept.bound


def _failing(comparison: Comparison, rules: Rules) -> list[str | None]:
    """Each gated metric counts by itself: a worse verdict that passes hides none that fails."""
    if rules.purpose == "save":
        return []
    verdicts = {"regressed", *rules.fail_on}
    if rules.purpose == "extend":
        # A run joins a baseline only as more of the same. Any other would blur the gate.
        verdicts = {"regressed", "changed", "improved"}
        changes = comparison.changes.values()
        if any(one.verdict == "inconclusive" and one.beyond_tolerance for one in changes):
            verdicts.add("inconclusive")
    return [name for name, change in comparison.changes.items() if change.verdict in verdicts]


def broken_limits(now: Measurement, rules: Rules) -> Iterator[str]:
    """Plain floors and ceilings, which need no baseline and are never adjusted."""
    floor, measured = rules.min_rows_per_s, rate(counted_rounds(now))
    if floor is not None and measured < floor:
        yield (
            f"Throughput is {number(measured)} {now.unit}/s, "
            f"below the floor of {number(floor)} that min_rows_per_s sets."
        )
    values = metric_values(now)
    for name, gate in rules.metrics.items():
        if name not in values:
            yield (
                f"The marker gates the metric {name}, which this test did not record. "
                f"It recorded: {', '.join(values) or 'none'}."
            )
            continue
        higher = now.metrics[name].better == "higher" and values[name] >= 0
        if higher and (gate.tolerance or 0) >= 1 and gate.min is None:
            yield (
                f"The Gate of {name} can never fail: higher is better, and it cannot fall by more "
                f"than 100%. Its tolerance is a fraction, such as 0.25; not {gate.tolerance:g}."
            )
        found = f"{name} is {amount(values[name], now.metrics[name].unit)}"
        if gate.min is not None and values[name] < gate.min:
            yield f"{found}, below its min of {gate.min:g}."
        elif gate.max is not None and values[name] > gate.max:
            yield f"{found}, above its max of {gate.max:g}."
