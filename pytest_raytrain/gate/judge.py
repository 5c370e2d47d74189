"""Whether a measurement passes, against a stored baseline and side by side alike."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from pytest_raytrain.gate.change import Change
from pytest_raytrain.gate.comparison import (
    Comparison,
    compare,
    count_changes,
    failing_counts,
    on_any_machine,
    untimed_differences,
)
from pytest_raytrain.gate.counts import gates_of_counts
from pytest_raytrain.model.figures import counted_rounds, metric_values, rate
from pytest_raytrain.model.measurement import Measurement, Verdict
from pytest_raytrain.model.readings import any_quiet
from pytest_raytrain.model.rules import Gate, Rules


class BrokenLimit(NamedTuple):
    """A plain floor or ceiling, which needs no baseline and is never adjusted."""

    how: Literal["below", "above", "unrecorded", "unfailable"]
    metric: str | None
    """The metric's name, or None for throughput."""
    value: float = 0.0
    limit: float = 0.0


@dataclass(frozen=True)
class Judgement:
    comparison: Comparison
    broken_limits: list[BrokenLimit]
    refused: list[str | None]
    """The figures whose verdict fails the test. None stands for throughput."""
    accepted: bool
    """Whether the test passes only because its slowdown was accepted."""
    too_disturbed: bool
    """Whether the run is unfit to replace a baseline."""
    by_counts: bool = False
    """Whether no time was compared."""
    refused_counts: Sequence[str] = ()


def judge(
    before: Measurement | None,
    now: Measurement,
    rules: Rules,
    elsewhere: Measurement | None = None,
    counted: Measurement | None = None,
) -> Judgement:
    """Decides whether a test passes.

    `elsewhere` is a baseline of another machine class, for a test that has none of its own.
    `counted` is the baseline of the counts, where that is not `before`.
    """
    counted = counted or before
    if rules.counts_only or failing_counts(counted, now, rules):
        return _by_counts(counted, before or elsewhere, now, rules)
    comparison = replace(compare(before, now, rules), counts=count_changes(counted, now, rules))
    # An acceptance has a bound for the rate, which only a replay can check on this machine.
    if elsewhere and not rules.acceptance and (differences := on_any_machine(elsewhere, now)):
        throughput = replace(comparison.throughput, verdict="changed")
        comparison = replace(comparison, throughput=throughput, metrics={}, differences=differences)
    if rules.same_inputs:
        metrics = {name: _of_same_inputs(change) for name, change in comparison.metrics.items()}
        otherwise: Verdict = "changed" if comparison.differences else "ok"
        throughput = _of_same_inputs(comparison.throughput, otherwise)
        comparison = replace(comparison, throughput=throughput, metrics=metrics)
    failing = _failing(comparison, rules)
    refused = [name for name in failing if not _is_accepted(comparison.changes[name], rules)]
    return Judgement(
        comparison,
        list(_broken_limits(now, rules)),
        refused,
        accepted=bool(failing or (rules.acceptance and comparison.grown_counts)) and not refused,
        too_disturbed=before is not None and rules.saving and not any_quiet(now.runs),
    )


def _by_counts(
    before: Measurement | None, of_this_setting: Measurement | None, now: Measurement, rules: Rules
) -> Judgement:
    """Judges without the clock: nothing was timed, or a count has ended the rounds early.

    Rows and checks may depend on the cluster, and so only a baseline `of_this_setting` judges them.
    """
    counts = count_changes(before, now, rules)
    differences = untimed_differences(of_this_setting, now) if of_this_setting else []
    # A test whose inputs are those of the ref has no other side, and needs none.
    is_compared = (counts or not (now.counts or before.counts)) if before else rules.same_inputs
    verdict: Verdict = "ok" if is_compared else "new"
    throughput = Change("changed" if differences else verdict, rules.tolerance)
    comparison = Comparison(throughput, differences=differences, counts=counts)
    failing = _failing(comparison, rules)
    refused = [name for name in failing if not _is_accepted(throughput, rules)]
    return Judgement(
        comparison,
        list(_broken_count_limits(now, rules)),
        refused,
        accepted=bool(rules.acceptance and (failing or comparison.grown_counts)) and not refused,
        too_disturbed=False,
        by_counts=True,
        refused_counts=failing_counts(before, now, rules),
    )


def _of_same_inputs(change: Change, otherwise: Verdict = "ok") -> Change:
    """Clears what the machine can explain, which would otherwise fail the baseline's own code."""
    if change.is_beyond_the_machine:
        return change
    return replace(change, verdict=otherwise, halved=None)


def _is_accepted(change: Change, rules: Rules) -> bool:
    if rules.acceptance is None or change.verdict in ("new", "improved"):
        return False
    if change.change is None:  # A metric has no figure if it rose from zero.
        return change.verdict != "regressed"
    # Work that only changed has not failed for its speed, so it keeps the tolerance too.
    bound = max(rules.acceptance.bound, change.tolerance if change.verdict == "changed" else 0)
    return round(-(change.halved or change.change), 9) <= bound


def _failing(comparison: Comparison, rules: Rules) -> list[str | None]:
    """Returns each figure whose verdict fails, so that a worse one that passes hides none."""
    if rules.purpose == "save":
        return []
    fail_on = {"regressed", *rules.fail_on}
    if rules.purpose == "extend":
        # A run joins a baseline only as more of the same. Any other would blur the gate.
        fail_on = {"regressed", "changed", "improved"}
        changes = comparison.changes.values()
        if any(change.verdict == "inconclusive" and change.beyond_tolerance for change in changes):
            fail_on.add("inconclusive")
    return [name for name, change in comparison.changes.items() if change.verdict in fail_on]


def _broken_limits(now: Measurement, rules: Rules) -> Iterator[BrokenLimit]:
    floor, measured = rules.min_rows_per_s, rate(counted_rounds(now))
    if floor is not None and measured < floor:
        yield BrokenLimit("below", None, measured, floor)
    yield from _broken_count_limits(now, rules)
    values, of_counts = metric_values(now), gates_of_counts(rules, now)
    for name, gate in rules.metrics.items():
        if name in of_counts:
            continue
        if (value := values.get(name)) is None:
            yield BrokenLimit("unrecorded", name)
            continue
        cannot_fall_far = now.metrics[name].better == "higher" and value >= 0
        if cannot_fall_far and gate.tolerance and gate.tolerance >= 1 and gate.min is None:
            yield BrokenLimit("unfailable", name, value, gate.tolerance)
        yield from _beyond(gate, name, value)


def _broken_count_limits(now: Measurement, rules: Rules) -> Iterator[BrokenLimit]:
    for name, gate in gates_of_counts(rules, now).items():
        if count := (now.counts or {}).get(name):
            yield from _beyond(gate, name, count.value)
        else:
            yield BrokenLimit("unrecorded", name)


def _beyond(gate: Gate, name: str, value: float) -> Iterator[BrokenLimit]:
    if gate.min is not None and value < gate.min:
        yield BrokenLimit("below", name, value, gate.min)
    elif gate.max is not None and value > gate.max:
        yield BrokenLimit("above", name, value, gate.max)
