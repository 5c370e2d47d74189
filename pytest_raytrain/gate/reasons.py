"""A judgement in words: what happened, the figures, and what to do next."""

import math
from collections.abc import Iterator, Sequence

from pytest_raytrain.gate import noise, stages
from pytest_raytrain.gate.comparison import Change, Comparison
from pytest_raytrain.gate.explanation import recovery_parts
from pytest_raytrain.gate.figures import counted_rounds, metric_values, rate
from pytest_raytrain.gate.model import Measurement
from pytest_raytrain.gate.recovery import RECOVERY
from pytest_raytrain.gate.rules import Rules
from pytest_raytrain.text import amount, number, percent, plural, short_commit, span

TOO_DISTURBED = (
    "Other programs disturbed nearly every round, and such a run would blunt the gate, so the "
    "baseline is left as it was. Run again when the machine is quiet, or delete its file to save "
    "this run regardless."
)


def nothing_to_compare(why: str, rules: Rules) -> list[str]:
    return [f"Nothing to compare with: {why}.", *_advice(["new"], rules)]


def failed_verdicts(
    before: Measurement,
    now: Measurement,
    comparison: Comparison,
    rules: Rules,
    failing: Sequence[str | None],
    cause: str | None,
) -> Iterator[str]:
    if rules.purpose == "extend":
        yield "This run was not added to the baseline."
    for name in failing:
        if comparison.differences:
            head = "The work differs from the baseline's, so their speeds cannot be compared."
            yield "\n  ".join([head, *comparison.differences])
        elif name is None:
            yield from _throughput(before, now, comparison)
        else:
            yield from _metric(before, now, name, comparison.metrics[name])
    if cause:
        yield f"  cause     {cause}"
        if any(one.stages for one in counted_rounds(now)):
            yield f"  bound by  {stages.bound(counted_rounds(now))}"
    yield from _advice([comparison.changes[name].verdict for name in failing], rules)


def _advice(verdicts: Sequence[str], rules: Rules) -> Iterator[str]:
    if {"regressed", "changed"}.isdisjoint(verdicts):
        option = "--raytrain-extend" if rules.purpose == "extend" else "--raytrain-fail-on"
        yield f"The verdict is {verdicts[0]}, which {option} does not accept."
    if set(verdicts) == {"inconclusive"}:
        return
    if rules.side_by_side:
        yield "If this is intended, deselect the test for this one change."
    else:
        yield "If this is intended, run again with --raytrain-save."


def _allowed(change: Change) -> str:
    return f"the tolerance is {100 * change.tolerance:.3g}%."


def _throughput(before: Measurement, now: Measurement, comparison: Comparison) -> Iterator[str]:
    found, old, new = comparison.throughput, counted_rounds(before), counted_rounds(now)
    assert found.change is not None
    assert found.interval is not None
    low, high = found.interval
    if found.overruled:
        drop = 1 - rate(new) / rate(old)
        head = f"fell {drop:.0%} as measured, and half is never put down to the machine"
    elif high < 0:
        head = f"fell {-found.change:.0%} ({-high:.0%} to {-low:.0%})"
    else:
        head = f"changed {percent(found.change)} ({span(found.interval)})"
    yield f"Throughput {head}; {_allowed(found)}"
    runs = noise.counted_runs(before.runs)
    was = f"{plural(len(old), 'round')} in {plural(len(runs), 'run')}"
    if commit := runs[-1].commit:
        was += f", commit {short_commit(commit)}"
    yield f"  baseline  {number(rate(old))} {now.unit}/s  {was}"
    is_, factor = plural(len(new), "round"), math.exp(comparison.machine_slowdown)
    if abs(slower := 1 - 1 / factor) >= 0.005:
        is_ += (
            f"; {number(rate(new) * factor)} after adjusting for a machine "
            f"{abs(slower):.0%} {'slower' if slower > 0 else 'faster'}"
        )
    yield f"  now       {number(rate(new))} {now.unit}/s  {is_}"


def _metric(before: Measurement, now: Measurement, name: str, found: Change) -> Iterator[str]:
    if found.verdict == "new":
        yield f"The baseline has no samples of {name}."
        return
    was, is_ = metric_values(before)[name], metric_values(now)[name]
    text = f"{name} went from {number(was)} to {amount(is_, now.metrics[name].unit)}"
    if found.change is not None and found.interval is not None:
        text += f": {abs(found.change):.0%} {'worse' if found.change < 0 else 'better'}"
        text += f" ({span(found.interval)})"
    yield f"{text}; {_allowed(found)}"
    if name == RECOVERY:
        for part, was, is_ in recovery_parts(before, now):
            yield f"  {part:<9} {was:.1f} → {is_:.1f} s"


def note(before: Measurement, now: Measurement, comparison: Comparison, rules: Rules) -> str | None:
    if comparison.verdict == "changed":
        return f"the work changed ({'; '.join(comparison.differences)})"
    if comparison.verdict == "new":
        missing = [name for name, change in comparison.metrics.items() if change.verdict == "new"]
        return f"no baseline for {', '.join(missing)}"
    if comparison.verdict != "inconclusive":
        return None
    if not noise.any_quiet(now.runs):
        return "inconclusive, as other programs disturbed nearly every round"
    if not noise.any_quiet(before.runs):
        advice = "" if rules.side_by_side else "; save it again"
        return f"inconclusive, as other programs disturbed the baseline{advice}"
    if not comparison.probed:
        return (
            "inconclusive, with the machine's speed unknown: rounds are under 0.2 s, "
            "or both Pillow and Python differ from the baseline's"
        )
    if rules.side_by_side:
        return "inconclusive; longer rounds, or more of them (min_rounds), narrow the interval"
    if abs(comparison.machine_slowdown) > 0.1:
        return "inconclusive, as the machine's speed differs from when the baseline was saved"
    return (
        "inconclusive; more baseline runs (--raytrain-extend) or longer rounds narrow the interval"
    )
