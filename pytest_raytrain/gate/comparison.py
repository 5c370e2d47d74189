"""From two measurements to a verdict for each gated figure."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Literal, NamedTuple, get_args

from pytest_raytrain.gate import recovery
from pytest_raytrain.gate.change import Change, Figure
from pytest_raytrain.gate.counts import CountChange, compare_counts
from pytest_raytrain.gate.machine import HALF
from pytest_raytrain.gate.paired import PairedCheck
from pytest_raytrain.gate.stored import StoredCheck
from pytest_raytrain.model.checks import agree
from pytest_raytrain.model.deaths import deaths_in
from pytest_raytrain.model.figures import all_rounds, counted_rounds, metric_values, rate
from pytest_raytrain.model.measurement import (
    CONTINUOUS,
    DEATHS,
    PEAK_MEMORY,
    PEAK_REFERENCED,
    PEAK_STORE,
    STREAM,
    UNDER_FAULTS,
    Measurement,
    Round,
    Verdict,
)
from pytest_raytrain.model.readings import counted_runs
from pytest_raytrain.model.rules import Rules

# Where only the rows of a round differ, and by no more than this, the rates are still compared.
# Otherwise one filtered row would hide any drop from a test that lets `changed` pass.
_SLIGHTLY = 0.1


class Difference(NamedTuple):
    """One reason why the work counts as changed."""

    of: Literal["rows", "kind", "unit", "work", "metric", "output"]
    name: str
    before: object
    now: object


@dataclass(frozen=True)
class Comparison:
    throughput: Change
    metrics: dict[str, Change] = field(default_factory=dict)
    differences: list[Difference] = field(default_factory=list)
    machine_slowdown: float = 0.0
    """The log slowdown of the figures as measured that was put down to the machine."""
    probed: bool = False
    """Whether the machine's speed was allowed for: by a probe in common, or by taking turns."""
    sliced: bool = False
    latest_pairs: int = 0
    """How many of the pairs that decide are from the last launch."""
    counts: dict[str, CountChange] = field(default_factory=dict)

    @property
    def grown_counts(self) -> list[str]:
        return [name for name, change in self.counts.items() if change.has_regressed]

    @property
    def changes(self) -> dict[str | None, Change]:
        """The change of each gated figure, by its name. None stands for throughput."""
        return {None: self.throughput} | self.metrics

    @property
    def verdict(self) -> Verdict:
        """The worst of all the gated figures' verdicts."""
        if self.grown_counts:
            return "regressed"
        verdicts = (change.verdict for change in self.changes.values())
        return max(verdicts, key=get_args(Verdict).index)


def compare(before: Measurement | None, now: Measurement, rules: Rules) -> Comparison:
    allowed = (
        recovery.tolerances(before, now, rules) if now.kind == UNDER_FAULTS else rules.tolerances
    )
    gated = {
        name: now.metrics[name]
        for name in metric_values(now)
        if name in allowed and name not in DEATHS
    }
    if before is None:
        metrics = {name: Change("new", allowed[name]) for name in gated}
        return Comparison(Change("new", allowed[None]), metrics)
    differences, rows = _differences(before, now, gated), _other_rows(before, now)
    ratio = _rows(now) / _rows(before) if rows else 1.0
    is_other_work = differences or round(abs(ratio - 1), 9) > _SLIGHTLY
    # An acceptance lets other work pass, but its bound still holds for the figures.
    if is_other_work and rules.acceptance is None:
        return Comparison(Change("changed", allowed[None]), differences=rows + differences)
    before, now = _without_figures_of_forks(before), _read_alike(before, now)
    for difference in differences:
        if difference.of == "metric":
            del gated[difference.name]
        elif difference.of == "unit":
            # Rates in two units cannot be compared, but the times of their rounds can.
            now, ratio = _with_rows(now, _rows(before) / _rows(now)), 1.0
    check = PairedCheck(before, now) if rules.side_by_side else StoredCheck(before, now)
    # Without this doubt, a round with a fixed cost would be `regressed` for having fewer rows.
    throughput = check.change(Figure(allowed[None]), doubt=abs(math.log(ratio)))
    metrics = {
        name: check.change(Figure(allowed[name], name, metric.better, adjusted=metric.adjusted))
        for name, metric in gated.items()
    }
    metrics |= dict.fromkeys(_new_deaths(before, now, rules), Change("regressed", 0.0))
    if is_other_work or (rows and throughput.verdict != "regressed"):
        throughput = replace(throughput, verdict="changed")
    comparison = Comparison(throughput, metrics, rows + differences)
    if isinstance(check, StoredCheck):
        slowdown, slopes = check.correction.slowdown, check.correction.slopes
        return replace(comparison, machine_slowdown=slowdown, probed=bool(slopes))
    # The figures that are shown come from whole rounds, each at its own moment.
    shown = rate(counted_rounds(now)) / rate(counted_rounds(before))
    return replace(
        comparison,
        machine_slowdown=math.log(max(1e-30, 1 + (throughput.change or 0.0)) / shown),
        probed=True,
        sliced=check.sliced,
        latest_pairs=check.latest_pairs,
    )


def detectable_drop(baseline: Measurement, rules: Rules) -> tuple[float, float]:
    """Returns the least steady drop that fails four comparisons in five, and the tolerance."""
    again = baseline.but(runs=counted_runs(baseline.runs)[-1:])
    change = compare(baseline, again, rules).throughput
    assert change.interval
    margin = (math.log1p(change.interval[1]) - math.log1p(change.interval[0])) / 2
    # Half of the margin is 0.8 standard errors, which four runs in five stay within.
    drop = -math.expm1(-max(margin, -math.log1p(-change.tolerance)) - margin / 2)
    if StoredCheck(baseline, again).can_halve():
        drop = min(drop, max(HALF, change.tolerance))
    return drop, change.tolerance


def _new_deaths(before: Measurement, now: Measurement, rules: Rules) -> list[str]:
    """Returns the kinds of death that the baseline lacks. A test allows one with a `Gate`."""
    if now.kind == UNDER_FAULTS:
        return []
    usual = deaths_in(before)
    return [
        name
        for name, count in deaths_in(now).items()
        if count and usual.get(name) == 0 and name not in rules.metrics
    ]


def _without_figures_of_forks(before: Measurement) -> Measurement:
    """Drops the peak of memory and the start from each run whose workers were forked.

    Forks flatter both. A test that begins to gate one gets fresh workers, and would fail for that.
    """

    def without_memory(round_: Round) -> Round:
        kept = {name: values for name, values in round_.samples.items() if name != PEAK_MEMORY}
        return round_.but(samples=kept)

    runs = [
        run.but(samples={}, rounds=list(map(without_memory, run.rounds))) if run.forked else run
        for run in before.runs
    ]
    return before.but(runs=runs)


def _rows(side: Measurement) -> float:
    return fmean(round_.rows for round_ in all_rounds(side))


def _with_rows(side: Measurement, factor: float) -> Measurement:
    return _with_rounds(side, lambda round_: round_.but(rows=max(1, round(factor * round_.rows))))


def _read_alike(before: Measurement, now: Measurement) -> Measurement:
    """Gives the object store's peak the meaning that it has in an old baseline.

    There it is only the referenced bytes, so today's larger figure would fail unchanged code.
    """
    if PEAK_REFERENCED in before.metrics or PEAK_REFERENCED not in now.metrics:
        return now

    def as_then(round_: Round) -> Round:
        if referenced := round_.samples.get(PEAK_REFERENCED):
            return round_.but(samples=round_.samples | {PEAK_STORE: referenced})
        return round_

    return _with_rounds(now, as_then)


def _with_rounds(side: Measurement, change: Callable[[Round], Round]) -> Measurement:
    runs = [
        run.but(rounds=list(map(change, run.rounds)), warm_up=run.warm_up and change(run.warm_up))
        for run in side.runs
    ]
    return side.but(runs=runs)


def _other_rows(before: Measurement, now: Measurement) -> list[Difference]:
    if any(side.kind in CONTINUOUS or any(run.cut for run in side.runs) for side in (before, now)):
        return []  # The clock cuts these rounds, so their rows say nothing of the work.
    old, new = _rows(before), _rows(now)
    counts = [round_.rows for round_ in all_rounds(before)]
    slack = recovery.ROW_SLACK if now.kind == UNDER_FAULTS else 0.0
    # Without their usual range, counts that vary by themselves, such as tokens, would be `changed`.
    if abs(old - new) > max(max(counts) - min(counts), slack * old):
        return [Difference("rows", now.unit, old, new)]
    return []


def _differences(before: Measurement, now: Measurement, gated: Iterable[str]) -> list[Difference]:
    differences = []
    # Format 1 names no kind, and had no streams.
    kind = before.kind or ("whole round" if now.kind == STREAM else now.kind)
    if now.kind and kind != now.kind:
        differences.append(Difference("kind", "", kind, now.kind))
    if before.unit != now.unit:
        differences.append(Difference("unit", "", before.unit, now.unit))
    for name in sorted(before.work.keys() | now.work.keys()):
        if before.work.get(name, ...) != now.work.get(name, ...):
            differences.append(Difference("work", name, before.work.get(name), now.work.get(name)))
    for name in gated:
        old, new = before.metrics.get(name), now.metrics[name]
        if old and (old.unit, old.better) != (new.unit, new.better):
            described = (f"{metric.unit}, {metric.better}" for metric in (old, new))
            differences.append(Difference("metric", name, *described))
    return differences + other_output(before, now)


def on_any_machine(before: Measurement, now: Measurement) -> list[Difference]:
    """Returns the differences in what depends on no machine: a round's rows, and the checks."""
    counts_alike = before.unit == now.unit and before.kind in (None, now.kind)
    return (_other_rows(before, now) if counts_alike else []) + other_output(before, now)


def count_changes(
    before: Measurement | None, now: Measurement, rules: Rules
) -> dict[str, CountChange]:
    """A count is for one row, so it can be compared only where a row means the same."""
    if before is None or _other_work(before, now):
        return {}
    if _other_rows(before, now) and abs(_rows(now) / _rows(before) - 1) > _SLIGHTLY:
        return {}
    return compare_counts(before, now, rules)


def failing_counts(before: Measurement | None, now: Measurement, rules: Rules) -> list[str]:
    """Returns the counts that fail the test, whatever further rounds would show."""
    if rules.purpose == "save" or rules.acceptance:
        return []
    changes = count_changes(before, now, rules)
    return [name for name, change in changes.items() if change.has_regressed]


def untimed_differences(before: Measurement, now: Measurement) -> list[Difference]:
    """Returns how the work differs from that of a baseline of any machine."""
    return _other_work(before, now) + on_any_machine(before, now)


def _other_work(before: Measurement, now: Measurement) -> list[Difference]:
    """Leaves out a fit's workers and its warm-up, which change the rate and not a row's work."""
    return [
        difference
        for difference in _differences(before, now, gated=())
        if difference.of != "output" and difference.name not in ("workers", "warm_up")
    ]


def other_output(before: Measurement, now: Measurement) -> list[Difference]:
    """Returns the checks that both sides make, and whose values differ."""
    stored = before.checks or {}
    return [
        Difference("output", name, stored[name].value, check.value)
        for name, check in (now.checks or {}).items()
        if name in stored and not agree(stored[name].value, check.value, check.rtol)
    ]
