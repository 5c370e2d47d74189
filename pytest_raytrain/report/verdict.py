"""A judgement in words: what happened, the figures, and what to do next."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import cast

from pytest_raytrain.explain.hot_spots import has_slowed
from pytest_raytrain.gate import stalls
from pytest_raytrain.gate.comparison import Comparison, Difference, other_output
from pytest_raytrain.gate.judge import BrokenLimit, Judgement
from pytest_raytrain.gate.stored import compared_rounds
from pytest_raytrain.model import memory, readings
from pytest_raytrain.model.accepting import TRAILER
from pytest_raytrain.model.deaths import deaths_in
from pytest_raytrain.model.figures import counted_rounds, metric_values, rate, seconds_per_row
from pytest_raytrain.model.measurement import (
    BENCHMARK,
    CALL,
    DEATHS,
    FIRST_BATCH,
    JOB,
    MEMORY_GROWTH,
    PASS,
    UNDER_FAULTS,
    Measurement,
)
from pytest_raytrain.model.result import Result
from pytest_raytrain.model.rules import Rules
from pytest_raytrain.model.stage_seconds import STARTING
from pytest_raytrain.report import counts, explanation, inputs
from pytest_raytrain.report.cause import deaths_text, hot_spot_text
from pytest_raytrain.report.changes import metric_lines, stalled, throughput_lines
from pytest_raytrain.text import duration, number, told_apart

NO_BASELINE = "no baseline"
# A first call that only finds the processor's caches cold stays under one of these.
_COSTLY_FIRST_CALL_TIMES, _COSTLY_FIRST_CALL_S = 10, 0.01
_TOO_DISTURBED = (
    "Other programs disturbed nearly every round, and such a run would blunt the gate, so the "
    "baseline is left as it was. Run again when the machine is quiet, or delete its file to save "
    "this run regardless."
)


def no_baseline(why: str | None) -> str:
    return f"{NO_BASELINE}; {why}" if why else NO_BASELINE


def progress_text(now: Measurement) -> str:
    """Returns the line of progress for the latest round or fit."""
    last, name = now.runs[-1], f"fit {len(now.runs)}"
    if not now.of_fits:
        last, name = last.but(rounds=last.rounds[-1:]), f"round {len(last.rounds)}"
    remark = "" if readings.was_quiet(last) else ", disturbed"
    return f"{name}: {number(rate(last.rounds))} {now.unit}/s{remark}"


def failure_lines(
    result: Result, before: Measurement | None, judgement: Judgement, remarks: Sequence[str]
) -> Iterator[str]:
    """Yields nothing for a test that passes. `remarks` stand between the figures and the remedy."""
    now, rules, changed = result.observed.measurement, result.conditions.rules, result.changed
    assert now
    assert rules
    yield from (_broken_limit(limit, now) for limit in judgement.broken_limits)
    if judgement.too_disturbed:
        yield _TOO_DISTURBED
        return
    if not (judgement.refused or judgement.refused_counts):
        return
    comparison = judgement.comparison
    if judgement.refused_counts:
        yield from counts.failure_lines(comparison.counts, now.unit)
        if comparison.differences:
            yield from _difference_lines(comparison, "the baseline's")
    elif before is None and comparison.differences:
        other = "the baseline's" if judgement.by_counts else "that of another machine's baseline"
        yield from _difference_lines(comparison, other)
    elif before is None:
        yield f"Nothing to compare with: {result.ending.note}."
    else:
        yield from _refused_verdicts(before, now, judgement, rules)
    if changed.changed_inputs:
        yield inputs.changed_line(changed.changed_inputs)
    if changed.other_packages and not rules.side_by_side:
        yield f"  packages  {inputs.some(changed.other_packages)}"
    if result.diagnosis.cause:
        yield from _cause_lines(result, now)
    if rules.same_inputs:
        yield inputs.outside(changed.other_packages)
    yield from remarks
    verdicts = [comparison.changes[name].verdict for name in judgement.refused]
    yield from _what_to_do(["regressed"] if judgement.refused_counts else verdicts, rules)
    if judgement.refused_counts:
        yield counts.how_to_loosen(judgement.refused_counts[0])


def _cause_lines(result: Result, now: Measurement) -> Iterator[str]:
    diagnosis = result.diagnosis
    yield f"  cause     {diagnosis.cause}"
    if has_slowed(result.decision):
        for spot in diagnosis.hot_spots:
            yield f"            {hot_spot_text(spot, now.unit, before_cost='now takes ')}"
    if any(round_.stages for round_ in counted_rounds(now)):
        share = explanation.starved(diagnosis)
        starved = f"; the consumer starved {share} of the time" if share else ""
        yield f"  bound by  {explanation.bound_by(result)}{starved}"


def _broken_limit(limit: BrokenLimit, now: Measurement) -> str:
    value, bound = told_apart(limit.value, limit.limit)
    if limit.metric is None:
        return (
            f"Throughput is {value} {now.unit}/s, "
            f"below the floor of {bound} that min_rows_per_s sets."
        )
    if limit.how == "unrecorded":
        return (
            f"The marker gates the metric {limit.metric}, which this test did not record. "
            f"It recorded: {', '.join([*metric_values(now), *(now.counts or ())]) or 'none'}."
        )
    if limit.how == "unfailable":
        return (
            f"The Gate of {limit.metric} can never fail: higher is better, and it cannot fall by "
            f"more than 100%. Its tolerance is a fraction, such as 0.25; not {limit.limit:g}."
        )
    metric = now.metrics.get(limit.metric)
    value = f"{value} {metric.unit if metric else counts.unit_of(limit.metric, now.unit)}".rstrip()
    which = "min" if limit.how == "below" else "max"
    return f"{limit.metric} is {value}, {limit.how} its {which} of {bound}."


def difference_text(difference: Difference) -> str:
    of, name, before, now = difference
    if of == "rows":
        means = cast(tuple[float, float], (before, now))
        varies = "" if all(float(mean).is_integer() for mean in means) else " on average"
        return f"{name} a round: {' → '.join(told_apart(*means))}{varies}"
    return {
        "kind": f"what is measured: a {before} → a {now}",
        "unit": f"unit: {before} → {now}",
        "metric": f"{name}: {before} → {now} is better",
    }.get(of, f"{name}: {before!r} → {now!r}")


def _refused_verdicts(
    before: Measurement, now: Measurement, judgement: Judgement, rules: Rules
) -> Iterator[str]:
    comparison = judgement.comparison
    if rules.purpose == "extend":
        yield "This run was not added to the baseline."
    if comparison.differences:
        is_compared = comparison.throughput.change is not None
        consequence = "" if is_compared else ", so their speeds cannot be compared"
        yield from _difference_lines(comparison, f"the baseline's{consequence}")
    for name in judgement.refused:
        # Under an acceptance, work that changed fails only for its figures.
        if name is None and (comparison.throughput.verdict != "changed" or rules.acceptance):
            yield from throughput_lines(before, now, comparison, rules)
        elif name in DEATHS:
            count = deaths_in(now)[name]
            yield (
                f"{deaths_text(name, count)}, and never in the baseline. Ray runs the lost work "
                "again, which costs time. To allow that, gate it: "
                f'metrics={{"{name}": Gate(max={count})}}.'
            )
        elif name is not None:
            yield from metric_lines(before, now, name, comparison.metrics[name])


def _difference_lines(comparison: Comparison, other: str) -> Iterator[str]:
    yield f"The {_what_differs(comparison)} differs from {other}."
    yield from (f"  {difference_text(difference)}" for difference in comparison.differences)


def _what_differs(comparison: Comparison) -> str:
    is_only_output = all(difference.of == "output" for difference in comparison.differences)
    return "output" if is_only_output else "work"


def _what_to_do(verdicts: Sequence[str], rules: Rules) -> Iterator[str]:
    has_changed = "regressed" in verdicts or "changed" in verdicts
    if not has_changed:
        option = "--raytrain-extend" if rules.purpose == "extend" else "--raytrain-fail-on"
        yield f"The verdict is {verdicts[0]}, which {option} does not accept."
    if set(verdicts) == {"inconclusive"}:
        return
    if (accepted := rules.acceptance) and has_changed:
        yield f"That is beyond the {accepted.bound:.0%} accepted for {accepted.pattern}."
    elif rules.side_by_side and not rules.replayed:
        yield (
            f"If this is intended, end a commit's message with `{TRAILER}: TEST 30% REASON`, "
            "or pass --raytrain-accept 'TEST=30%', with this test's name and the drop to allow."
        )
    else:
        yield "If this is intended, run again with --raytrain-save."


def advice(now: Measurement) -> str | None:
    """Returns what the user should know of the work or of how it was measured, if anything."""
    clauses = []
    for name, count in deaths_in(now).items():
        if count and now.kind != UNDER_FAULTS:
            clauses.append(f"{deaths_text(name, count)} ({name})")
    if growing := [run for run in now.runs if memory.leaks_notably(run)]:
        megabytes = number(fmean(memory.growth_bytes_per_s(run) or 0 for run in growing) / 1e6)
        clauses.append(f"its memory keeps growing, by {megabytes} MB a second ({MEMORY_GROWTH})")
    rounds = counted_rounds(now)
    half_s = sum(round_.seconds for round_ in rounds) / 2
    first_batches_s = sum(sum(round_.samples.get(FIRST_BATCH, ())) for round_ in rounds)
    if now.kind == PASS and first_batches_s > half_s:
        clauses.append(
            "the first batch takes most of a round, so use throughput.stream to leave that out"
        )
    starts = [round_.stages.start_up or {} for round_ in rounds if round_.stages]
    if now.kind == JOB and sum(start.get(STARTING[1], 0.0) for start in starts) > half_s:
        clauses.append(
            "starting its workers takes most of a round; with a longer input, "
            "throughput.job(steady=True) measures the running job"
        )
    if first_call := _costly_first_call(now):
        clauses.append(first_call)
    return "; ".join(clauses) or None


def _costly_first_call(now: Measurement) -> str | None:
    """Only the user can tell a call that uses up its input from one that fills a cache."""
    setups = {BENCHMARK: "benchmark.pedantic(setup=)", CALL: "throughput(setup=)"}
    first = now.runs[0].warm_up
    # A function's warm-up is also the pass that is counted, which slows it.
    if now.kind not in setups or first is None or (now.kind == CALL and now.counts):
        return None
    later_s = max(round_.seconds for round_ in now.runs[0].rounds)
    if first.seconds < max(_COSTLY_FIRST_CALL_TIMES * later_s, _COSTLY_FIRST_CALL_S):
        return None
    return (
        f"its first call took {duration(first.seconds)} and is not gated, while the others took "
        f"{duration(later_s)} at most; if those find the work done, give each a fresh input with "
        f"{setups[now.kind]}"
    )


def about_a_save(
    now: Measurement, drop: float, tolerance: float, before: Measurement | None = None
) -> str | None:
    """The new baseline can detect a `drop` of that size, and it has replaced `before`."""
    run, remarks = readings.counted_runs(now.runs)[-1], []
    if before and (differences := other_output(before, now)):
        texts = "; ".join(map(difference_text, differences))
        remarks.append(f"warning: the output is not the old baseline's ({texts})")
    if not readings.was_quiet(run):
        remarks.append("other programs disturbed it, so save again when the machine is quiet")
    if text := stalled(now):
        recurs = stalls.period(seconds_per_row(compared_rounds(run)))
        remarks.append(f"{text}; that is {'kept as part of the work' if recurs else 'set aside'}")
    if drop > 2 * tolerance:
        is_brief = readings.is_brief([run]) and not readings.has_coarse_clocks([run])
        remedy = "longer rounds" if is_brief else "steadier rounds, or more of them"
        remarks.append(
            f"warning: this baseline detects only drops of {drop:.0%} or more, over twice the "
            f"tolerance; give it {remedy}"
        )
    return "; ".join(remarks) or None


def note(
    before: Measurement | None,
    now: Measurement,
    comparison: Comparison,
    rules: Rules,
    why_absent: str,
) -> str | None:
    """Says why nothing was compared, or why the comparison was inconclusive."""
    if comparison.differences:
        texts = "; ".join(map(difference_text, comparison.differences))
        text = f"the {_what_differs(comparison)} changed ({texts})"
        if comparison.verdict == "changed" and "changed" not in rules.fail_on and not rules.saving:
            text += ", which is let through because --raytrain-fail-on does not list changed"
        return text
    if before is None:
        return why_absent
    if comparison.verdict == "new":
        missing = [name for name, change in comparison.metrics.items() if change.verdict == "new"]
        return f"no baseline for {', '.join(missing)}"
    if rules.same_inputs and comparison.verdict == "ok" and comparison.throughput.beyond_tolerance:
        return "its inputs are the baseline's, and the machine's speed or load can explain the drop"
    if comparison.verdict != "inconclusive":
        unchecked = sorted((now.checks or {}).keys() - (before.checks or {}).keys())
        return f"no baseline for the check {', '.join(unchecked)}" if unchecked else None
    if not readings.any_quiet(now.runs):
        return "inconclusive, as other programs disturbed nearly every round"
    if not readings.any_quiet(before.runs):
        remedy = "" if rules.side_by_side else "; save it again"
        return f"inconclusive, as other programs disturbed the baseline{remedy}"
    if stall := stalled(now):
        return f"inconclusive, as {stall}"
    if not comparison.probed and readings.has_coarse_clocks(now.runs):
        return "inconclusive, with the machine's speed unknown"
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


def with_remarks(note: str | None, remarks: Sequence[str]) -> str | None:
    """Adds the first line of each remark to the note, as one more clause."""
    lines = [remark.partition("\n")[0] for remark in remarks]
    clauses = [line[0].lower() + line[1:].removesuffix(".") for line in lines]
    return "; ".join(filter(None, [note, *clauses])) or None
