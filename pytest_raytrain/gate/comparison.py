"""From two measurements to a verdict for each gated metric."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import get_args

from pytest_raytrain.gate import noise, pairs, recovery
from pytest_raytrain.gate.change import Change, Sides, paired_change
from pytest_raytrain.gate.figures import counted_rounds, metric_values, rate
from pytest_raytrain.gate.model import BENCHMARK, STREAM, UNDER_FAULTS, Measurement, Verdict
from pytest_raytrain.gate.rules import Rules

HALF = 0.5
# Where only the rows of a round differ, and by no more than this, the rates are still compared.
_SLIGHTLY = 0.1
# A step that fills this part of the rounds sets their pace.
_PACED = 0.9


@dataclass(frozen=True)
class Comparison:
    throughput: Change
    metrics: dict[str, Change] = field(default_factory=dict)
    differences: list[str] = field(default_factory=list)
    """Why the work counts as changed."""
    machine_slowdown: float = 0.0
    """The log slowdown that was put down to the machine."""
    probed: bool = False
    """Whether the machine's speed was allowed for: by a probe in common, or by taking turns."""

    @property
    def changes(self) -> dict[str | None, Change]:
        """None stands for throughput."""
        return {None: self.throughput} | self.metrics

    @property
    def verdict(self) -> Verdict:
        """The worst."""
        return max((one.verdict for one in self.changes.values()), key=get_args(Verdict).index)


def compare(before: Measurement | None, now: Measurement, rules: Rules) -> Comparison:
    allowed = (
        recovery.tolerances(before, now, rules) if now.kind == UNDER_FAULTS else rules.tolerances
    )
    tolerance = allowed[None]
    gated = {name: allowed[name] for name in metric_values(now) if name in allowed}
    if before is None:
        metrics = {name: Change("new", own) for name, own in gated.items()}
        return Comparison(Change("new", tolerance), metrics)
    differences, rows = _differences(before, now, gated), _other_rows(before, now)
    ratio = _rows(now) / _rows(before) if rows else 1.0
    if differences or round(abs(ratio - 1), 9) > _SLIGHTLY:
        return Comparison(Change("changed", tolerance), differences=rows + differences)
    old, new = (list(map(noise.with_probes, noise.counted_runs(s.runs))) for s in (before, now))
    adjustment = noise.adjustment(old, new, now.kind, _most_cpu_share(before))
    # What a round costs whatever its rows could move the rate by as much as the rows moved.
    adjustment = replace(adjustment, doubt=adjustment.doubt + abs(math.log(ratio)))
    sides = Sides(old, new, adjustment, rules)
    if paired := pairs.deciding(pairs.pairs_by_run(old, new)):
        found = pairs.difference(paired, rules.looks, of_fits=now.of_fits)
        # The figures that are shown come from whole rounds, each at its own moment.
        slowdown = found.value - math.log(rate(counted_rounds(now)) / rate(counted_rounds(before)))
        found = replace(found, doubt=found.doubt + abs(math.log(ratio)))
        throughput, probed = paired_change(found, tolerance), True
    else:
        throughput = _unpaired(sides, tolerance, can_halve=can_halve(before, now))
        slowdown, probed = adjustment.net, bool(adjustment.slopes)
    if rows and throughput.verdict != "regressed":
        throughput = replace(throughput, verdict="changed")
    metrics = {name: sides.metric_change(name, now.metrics[name], gated[name]) for name in gated}
    return Comparison(throughput, metrics, rows, slowdown, probed)


def _unpaired(sides: Sides, tolerance: float, *, can_halve: bool) -> Change:
    found = sides.throughput_change(tolerance)
    if found.verdict != "regressed":
        found = _in_disturbed_rounds(sides, tolerance) or found
    if found.verdict != "regressed" and can_halve:
        measured = replace(sides, adjustment=noise.Adjustment()).throughput_change(tolerance)
        if (measured.lasting or 0) <= 1e-9 - max(HALF, tolerance):
            return replace(
                found, verdict="regressed", unsettled=measured.unsettled, overruled=measured.change
            )
    return found


def _most_cpu_share(before: Measurement) -> float:
    """Where a GPU or a sleeping step sets the pace, it does not matter how busy the CPU is."""
    step_s, rounds = before.work.get("step_s"), counted_rounds(before)
    gpu = fmean((one.machine.gpu or 0.0) if one.machine else 0.0 for one in rounds)
    if gpu >= _PACED:
        return 1 - gpu
    if not isinstance(step_s, int | float):
        return 1.0
    slept = step_s * sum(one.batches or 0 for one in rounds) / sum(one.seconds for one in rounds)
    return 1 - slept if _PACED <= slept <= 1 else 1.0


def _in_disturbed_rounds(sides: Sides, tolerance: float) -> Change | None:
    """A regression that shows only there."""
    if all(len(noise.counted(run)) == len(run.rounds) for run in sides.now):
        return None
    before = [noise.with_disturbed(run, credited=False) for run in sides.before]
    now = [noise.with_disturbed(run) for run in sides.now]
    found = replace(sides, before=before, now=now).throughput_change(tolerance)
    return replace(found, in_disturbed_rounds=True) if found.verdict == "regressed" else None


def can_halve(before: Measurement, now: Measurement) -> bool:
    """Whether half the throughput is a regression, whatever the machine's speed seemed to be."""
    brief = now.kind == BENCHMARK and any(map(noise.is_brief, (before.runs, now.runs)))
    return noise.any_quiet(now.runs) and not brief


def _rows(side: Measurement) -> float:
    return fmean(one.rows for run in side.runs for one in run.rounds)


def _other_rows(before: Measurement, now: Measurement) -> list[str]:
    if STREAM in (before.kind, now.kind) or any(run.cut for run in (*before.runs, *now.runs)):
        return []  # Its rounds are cut by the clock.
    old, new = _rows(before), _rows(now)
    each = [one.rows for run in before.runs for one in run.rounds]
    slack = recovery.ROW_SLACK if now.kind == UNDER_FAULTS else 0.0
    # Counts that vary by themselves, such as tokens, differ only once they are well apart.
    if abs(old - new) > max(max(each) - min(each), slack * old):
        return [f"{now.unit} a round: {old:,.10g} → {new:,.10g}"]
    return []


def _differences(before: Measurement, now: Measurement, gated: Iterable[str]) -> list[str]:
    found = []
    # Format 1 names no kind, and had no streams.
    kind = before.kind or ("whole round" if now.kind == STREAM else now.kind)
    if now.kind and kind != now.kind:
        found.append(f"what is measured: a {kind} → a {now.kind}")
    if before.unit != now.unit:
        found.append(f"unit: {before.unit} → {now.unit}")
    for name in sorted(before.work.keys() | now.work.keys()):
        if before.work.get(name, ...) != now.work.get(name, ...):
            found.append(f"{name}: {before.work.get(name)!r} → {now.work.get(name)!r}")
    for name in gated:
        was, is_ = before.metrics.get(name), now.metrics.get(name)
        if was and is_ and (was.unit, was.better) != (is_.unit, is_.better):
            found.append(f"{name}: {was.unit}, {was.better} → {is_.unit}, {is_.better} is better")
    return found
