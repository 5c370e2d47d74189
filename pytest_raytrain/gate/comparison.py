"""From two measurements to a verdict for each gated metric."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import get_args

from pytest_raytrain.gate import noise, recovery
from pytest_raytrain.gate.estimate import Estimate, estimate, level
from pytest_raytrain.gate.figures import (
    Sample,
    counted_rounds,
    metric_values,
    rate,
    samples_of,
    seconds_per_row,
)
from pytest_raytrain.gate.model import (
    TIME_UNITS,
    UNDER_FAULTS,
    Better,
    Measurement,
    Metric,
    Run,
    Verdict,
)
from pytest_raytrain.gate.rules import Rules


@dataclass(frozen=True)
class Change:
    """One metric against its baseline. Fractions of the baseline; negative is worse."""

    verdict: Verdict
    tolerance: float
    change: float | None = None
    interval: tuple[float, float] | None = None
    unsettled: bool = False
    """More rounds could decide it, or take back a verdict that is barely beyond the tolerance."""
    overruled: bool = False
    """Whether it is `regressed` only because the throughput halved."""

    @property
    def beyond_tolerance(self) -> bool:
        return (self.change or 0) < -self.tolerance


@dataclass(frozen=True)
class Comparison:
    throughput: Change
    metrics: dict[str, Change] = field(default_factory=dict)
    differences: list[str] = field(default_factory=list)
    """Why the work counts as changed."""
    machine_slowdown: float = 0.0
    """The log slowdown that was put down to the machine."""
    probed: bool = False
    """Whether the two sides had a probe in common."""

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
    if differences := _differences(before, now, gated):
        return Comparison(Change("changed", tolerance), differences=differences)
    old, new = (list(map(noise.with_probes, noise.counted_runs(s.runs))) for s in (before, now))
    adjustment = noise.adjustment(old, new, fits=now.of_fits)
    sides = _Sides(old, new, adjustment, rules)
    throughput = sides.change(seconds_per_row, "lower", tolerance, as_rate=True)
    if _halved(before, now, tolerance):
        overruled = throughput.verdict != "regressed"
        throughput = replace(throughput, verdict="regressed", unsettled=False, overruled=overruled)
    metrics = {name: sides.metric_change(name, now.metrics[name], gated[name]) for name in gated}
    return Comparison(
        throughput, metrics, machine_slowdown=adjustment.net, probed=bool(adjustment.slopes)
    )


def _differences(before: Measurement, now: Measurement, gated: Iterable[str]) -> list[str]:
    found = []
    if before.kind and now.kind and before.kind != now.kind:
        found.append(f"what is measured: a {before.kind} → a {now.kind}")
    if before.unit != now.unit:
        found.append(f"unit: {before.unit} → {now.unit}")
    old, new = ([r.rows for run in side.runs for r in run.rounds] for side in (before, now))
    slack = recovery.ROW_SLACK if now.kind == UNDER_FAULTS else 0.0
    # Counts that vary by themselves, such as tokens, differ only once they are well apart.
    if abs(fmean(old) - fmean(new)) > max(max(old) - min(old), slack * fmean(old)):
        found.append(f"{now.unit} a round: {fmean(old):,.10g} → {fmean(new):,.10g}")
    for name in sorted(before.work.keys() | now.work.keys()):
        if before.work.get(name, ...) != now.work.get(name, ...):
            found.append(f"{name}: {before.work.get(name)!r} → {now.work.get(name)!r}")
    for name in gated:
        was, is_ = before.metrics.get(name), now.metrics.get(name)
        if was and is_ and (was.unit, was.better) != (is_.unit, is_.better):
            found.append(f"{name}: {was.unit}, {was.better} → {is_.unit}, {is_.better} is better")
    return found


def _halved(before: Measurement, now: Measurement, tolerance: float) -> bool:
    """No reading of the machine's speed excuses half the throughput on undisturbed rounds."""
    calm = [round_ for run in now.runs if noise.was_quiet(run) for round_ in noise.counted(run)]
    return bool(calm) and rate(calm) <= min(0.5, 1 - tolerance) * rate(counted_rounds(before))


@dataclass(frozen=True)
class _Sides:
    before: Sequence[Run]
    now: Sequence[Run]
    adjustment: noise.Adjustment
    rules: Rules

    def metric_change(self, name: str, metric: Metric, tolerance: float) -> Change:
        adjustment = self.adjustment
        if not metric.adjusted:
            # We cannot tell how a user's own timing follows the machine, so allow for all of it.
            timing = metric.unit.rpartition("/")[2] in TIME_UNITS
            adjustment = noise.Adjustment(
                added_spread=timing * adjustment.share * noise.UNADJUSTED_SPREAD
            )
        return replace(self, adjustment=adjustment).change(
            lambda run: samples_of(run, name), metric.better, tolerance
        )

    def change(
        self,
        read: Callable[[Run], list[Sample]],
        better: Better,
        tolerance: float,
        *,
        as_rate: bool = False,
    ) -> Change:
        """`as_rate` reports durations as their inverse, for which higher is better."""
        old, new = ([s for s in map(read, side) if s] for side in (self.before, self.now))
        if not old or not new:
            return Change("new", tolerance)
        # Ratios where they make sense; differences for a metric that is zero or negative.
        relative = all(min(s[0] for s in run) >= 0 < max(s[0] for s in run) for run in old + new)
        scale = 1.0 if relative else abs(fmean(s[0] for run in old for s in run))
        known = [self.adjustment.slowdown(at) for run in old for _, _, at in run if at]
        usual = fmean(known) if known else 0.0
        levels = [
            [
                level(
                    [
                        v * math.exp(usual - self.adjustment.slowdown(at)) if at else v
                        for v, _, at in run
                    ],
                    [weight for _, weight, _ in run],
                    relative=relative,
                )
                for run in side
            ]
            for side in (old, new)
        ]
        floor = scale * (noise.RUN_SPREAD + self.adjustment.added_spread)
        # Fewer samples than rounds were not taken round by round, so they were judged only once.
        looks = self.rules.looks if len(new[-1]) >= self.rules.min_rounds else 1
        found = estimate(levels[0], levels[1], floor, looks)
        if better == "lower":
            found = replace(found, value=-found.value)
        doubt = scale * self.adjustment.doubt

        # From here on, negative is worse. `fraction` turns that back into the user's terms.
        def fraction(value: float) -> float:
            if not relative:
                return value / scale
            value = max(-200.0, min(200.0, value))
            return math.expm1(value) if as_rate or better == "higher" else -math.expm1(-value)

        if not relative:
            limit = tolerance * scale
        elif as_rate or better == "higher":
            limit = -math.log1p(-tolerance) if tolerance < 1 else math.inf
        else:
            limit = math.log1p(tolerance)
        error = found.error + doubt
        verdict = _verdict(found.value, error, limit)
        unsettled = verdict != "ok" and self._could_change(verdict, found, doubt, limit)
        if scale == 0:
            return Change(verdict, tolerance, unsettled=unsettled)  # Nothing is a fraction of zero.
        interval = (fraction(found.value - error), fraction(found.value + error))
        return Change(verdict, tolerance, fraction(found.value), interval, unsettled)

    def _could_change(self, verdict: Verdict, found: Estimate, doubt: float, limit: float) -> bool:
        """Whether the rounds left in the budget could plausibly end in another verdict."""
        done = min(1.0, len(noise.counted(self.now[-1])) / self.rules.max_rounds)
        error = replace(found, now_error=found.now_error * math.sqrt(done)).error + doubt
        reach = found.now_error * math.sqrt(1 - done)
        return any(
            _verdict(found.value + move, error, limit) != verdict for move in (-reach, reach)
        )


def _verdict(value: float, error: float, limit: float) -> Verdict:
    if value < -limit and value + error < 0:
        return "regressed"
    if value > limit and value - error > 0:
        return "improved"
    return "ok" if value - error >= -limit else "inconclusive"
