"""A judgement in words: what happened, the figures, and what to do next."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean, median

from pytest_raytrain.gate import noise, stages, stalls
from pytest_raytrain.gate.accepting import TRAILER
from pytest_raytrain.gate.change import Change
from pytest_raytrain.gate.comparison import Comparison
from pytest_raytrain.gate.explanation import recovery_parts
from pytest_raytrain.gate.figures import (
    counted_rounds,
    durations,
    metric_values,
    rate,
    sliced_rounds,
)
from pytest_raytrain.gate.model import FIRST_BATCH, PASS, Measurement
from pytest_raytrain.gate.recovery import RECOVERY
from pytest_raytrain.gate.rules import Rules
from pytest_raytrain.text import amount, number, percent, plural, short_commit, span

TOO_DISTURBED = (
    "Other programs disturbed nearly every round, and such a run would blunt the gate, so the "
    "baseline is left as it was. Run again when the machine is quiet, or delete its file to save "
    "this run regardless."
)


def nothing_to_compare(why: str, rules: Rules) -> list[str]:
    return [f"Nothing to compare with: {why}.", *_what_to_do(["new"], rules)]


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
    if comparison.differences:
        head = "The work differs from the baseline's"
        if comparison.throughput.change is None:
            head += ", so their speeds cannot be compared"
        yield "\n  ".join([f"{head}.", *comparison.differences])
    for name in failing:
        if name is None and comparison.throughput.verdict != "changed":
            yield from _throughput(before, now, comparison, rules)
        elif name is not None:
            yield from _metric(before, now, name, comparison.metrics[name])
    if cause:
        yield cause_line(cause)
        if any(one.stages for one in counted_rounds(now)):
            yield f"  bound by  {stages.bound(counted_rounds(now))}"
    yield from _what_to_do([comparison.changes[name].verdict for name in failing], rules)


def cause_line(cause: str) -> str:
    return f"  cause     {cause}"


def _what_to_do(verdicts: Sequence[str], rules: Rules) -> Iterator[str]:
    if {"regressed", "changed"}.isdisjoint(verdicts):
        option = "--raytrain-extend" if rules.purpose == "extend" else "--raytrain-fail-on"
        yield f"The verdict is {verdicts[0]}, which {option} does not accept."
    if set(verdicts) == {"inconclusive"}:
        return
    if rules.accept and not rules.saving and "regressed" in verdicts:
        yield f"That is beyond the {rules.accept.bound:.0%} accepted for {rules.accept.pattern}."
    elif rules.side_by_side and not rules.replayed:
        yield (
            f"If this is intended, end a commit's message with `{TRAILER}: TEST 30% REASON`, "
            "or pass --raytrain-accept 'TEST=30%', with a bound of your own."
        )
    else:
        yield "If this is intended, run again with --raytrain-save."


def _allowed(change: Change) -> str:
    return f"the tolerance is {100 * change.tolerance:.3g}%."


def _throughput(
    before: Measurement, now: Measurement, comparison: Comparison, rules: Rules
) -> Iterator[str]:
    found, old, new = comparison.throughput, counted_rounds(before), counted_rounds(now)
    assert found.change is not None
    assert found.interval is not None
    low, high = found.interval
    if found.overruled:
        head = f"fell {-found.overruled:.0%} as measured, and half is never put down to the machine"
    elif high < 0:
        head = f"fell {-found.change:.0%} ({-high:.0%} to {-low:.0%})"
    else:
        head = f"changed {percent(found.change)} ({span(found.interval)})"
    yield f"Throughput {head}; {_allowed(found)}"
    runs = noise.counted_runs(before.runs)
    was = f"{plural(len(old), 'round')} in {plural(len(runs), 'run')}"
    if commit := runs[-1].commit:
        was += f", commit {short_commit(commit)}"
    if rules.side_by_side:
        was += ", run here side by side"
    if found.baseline and abs(found.baseline / rate(old) - 1) >= 0.02:
        was += f"; {number(found.baseline)} in the rounds compared"
    yield f"  baseline  {number(rate(old))} {now.unit}/s  {was}"
    is_, factor = plural(len(new), "round"), math.exp(comparison.machine_slowdown)
    if sliced := [one for one in sliced_rounds(now) if one not in new]:
        is_ += f", and {len(sliced)} more in slices, which give the change"
    if abs(slower := 1 - 1 / factor) >= 0.005:
        is_ += (
            f"; {number(rate(new) * factor)} after adjusting for a machine "
            f"{abs(slower):.0%} {'slower' if slower > 0 else 'faster'}"
        )
    yield f"  now       {number(rate(new))} {now.unit}/s  {is_}"
    if found.in_disturbed_rounds:
        yield "  stalls    in further, disturbed rounds, far longer than other programs explain"
    elif text := stalled(now):
        yield f"  stalls    {text}"


def stalled(measurement: Measurement) -> str | None:
    """Of its last run that counts."""
    seconds = durations(noise.counted_runs(measurement.runs)[-1])
    if not (found := stalls.places(seconds)):
        return None
    which = f"round{'s' if len(found) > 1 else ''} {', '.join(str(one + 1) for one in found)}"
    factor = fmean(seconds[one] for one in found) / median(seconds)
    return f"{which} of {len(seconds)} took {number(factor)} times the usual time"


def advice(now: Measurement) -> str | None:
    if now.kind != PASS:
        return None
    rounds = counted_rounds(now)
    starting = sum(sum(one.samples.get(FIRST_BATCH, ())) for one in rounds)
    if starting <= sum(one.seconds for one in rounds) / 2:
        return None
    return "the first batch takes most of a round; throughput.stream measures the running pipeline"


def about_a_save(now: Measurement, drop: float, tolerance: float) -> str | None:
    """`drop` is what the baseline can detect."""
    run, remarks = noise.counted_runs(now.runs)[-1], []
    if not noise.was_quiet(run):
        remarks.append("other programs disturbed it; save again when quiet")
    if text := stalled(now):
        lone = stalls.lone(durations(run)) is not None
        remarks.append(f"{text}; that is {'set aside' if lone else 'kept as part of the work'}")
    if drop > 2 * tolerance:
        remedy = "longer rounds" if noise.is_brief([run]) else "steadier rounds, or more of them"
        remarks.append(
            f"warning: this baseline detects only drops of {drop:.0%} or more, over twice the "
            f"tolerance; give it {remedy}"
        )
    return "; ".join(remarks) or None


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
    if comparison.differences:
        text = f"the work changed ({'; '.join(comparison.differences)})"
        if comparison.verdict == "changed" and "changed" not in rules.fail_on and not rules.saving:
            text += ", which is let through because --raytrain-fail-on does not list changed"
        return text
    if comparison.verdict == "new":
        missing = [name for name, change in comparison.metrics.items() if change.verdict == "new"]
        return f"no baseline for {', '.join(missing)}"
    if comparison.verdict != "inconclusive":
        return None
    if not noise.any_quiet(now.runs):
        return "inconclusive, as other programs disturbed nearly every round"
    if not noise.any_quiet(before.runs):
        remedy = "" if rules.side_by_side else "; save it again"
        return f"inconclusive, as other programs disturbed the baseline{remedy}"
    if stall := stalled(now):
        return f"inconclusive, as {stall}"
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
