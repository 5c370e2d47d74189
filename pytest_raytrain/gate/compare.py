"""From two measurements to a verdict for each gated metric. Pure."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import get_args

from pytest_raytrain.gate import noise
from pytest_raytrain.gate.estimate import Estimate, estimate, level
from pytest_raytrain.gate.model import (
    TIME_UNITS,
    Better,
    Measurement,
    Metric,
    Reading,
    Round,
    Run,
    Verdict,
)
from pytest_raytrain.gate.rules import Rules

Sample = tuple[float, float, Reading | None]
"""A value, its weight, and the machine at the time."""


@dataclass(frozen=True)
class Change:
    """One metric against its baseline. Fractions of the baseline; negative is worse."""

    verdict: Verdict
    change: float | None = None
    interval: tuple[float, float] | None = None
    unsettled: bool = False
    """More rounds could decide it, or take back a verdict that is barely beyond the tolerance."""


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
    def verdict(self) -> Verdict:
        return worst(change.verdict for change in (self.throughput, *self.metrics.values()))


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=get_args(Verdict).index)


def rate(rounds: Sequence[Round]) -> float:
    """Total rows over total time, never a mean of rates."""
    return sum(round_.rows for round_ in rounds) / sum(round_.seconds for round_ in rounds)


def counted_rounds(measurement: Measurement) -> list[Round]:
    return [round_ for run in measurement.runs for round_ in noise.counted(run)]


def metric_value(measurement: Measurement, name: str) -> float | None:
    values = [value for run in measurement.runs for value, _, _ in _samples(run, name)]
    return fmean(values) if values else None


def compare(before: Measurement | None, now: Measurement, rules: Rules) -> Comparison:
    if before is None:
        return Comparison(Change("new"), dict.fromkeys(rules.metrics, Change("new")))
    if differences := _differences(before, now, rules):
        return Comparison(Change("changed"), differences=differences)
    old, new = ([noise.with_probes(run) for run in side.runs] for side in (before, now))
    fit = noise.adjustment(old, new, fits=rules.fits)
    sides = _Sides(old, new, fit, rules)
    throughput = sides.judge(_seconds_per_row, "lower", rules.tolerance, as_rate=True)
    if _halved(before, now, rules.tolerance):
        throughput = replace(throughput, verdict="regressed", unsettled=False)
    metrics = {
        name: sides.judge_metric(name, now.metrics[name], rules.tolerance_of(name))
        for name in rules.metrics
        if name in now.metrics
    }
    return Comparison(throughput, metrics, machine_slowdown=fit.net, probed=bool(fit.slopes))


def _differences(before: Measurement, now: Measurement, rules: Rules) -> list[str]:
    found = []
    if before.unit != now.unit:
        found.append(f"unit: {before.unit} → {now.unit}")
    old, new = ([r.rows for run in side.runs for r in run.rounds] for side in (before, now))
    # Counts that vary by themselves, such as tokens, differ only once they are well apart.
    if abs(fmean(old) - fmean(new)) > max(max(old) - min(old), rules.row_slack * fmean(old)):
        found.append(f"{now.unit} a round: {fmean(old):,.10g} → {fmean(new):,.10g}")
    for name in sorted(before.work.keys() | now.work.keys()):
        if before.work.get(name, ...) != now.work.get(name, ...):
            found.append(f"{name}: {before.work.get(name)!r} → {now.work.get(name)!r}")
    for name in rules.metrics:
        was, is_ = before.metrics.get(name), now.metrics.get(name)
        if was and is_ and (was.unit, was.better) != (is_.unit, is_.better):
            found.append(f"{name}: {was.unit}, {was.better} → {is_.unit}, {is_.better} is better")
    return found


def _halved(before: Measurement, now: Measurement, tolerance: float) -> bool:
    """No reading of the machine's speed excuses half the throughput on undisturbed rounds."""
    calm = [round_ for run in now.runs if noise.was_quiet(run) for round_ in noise.counted(run)]
    return bool(calm) and rate(calm) <= min(0.5, 1 - tolerance) * rate(counted_rounds(before))


def _seconds_per_row(run: Run) -> list[Sample]:
    return [(r.seconds / r.rows, r.rows, r.machine) for r in noise.counted(run)]


def _samples(run: Run, name: str) -> list[Sample]:
    inside: list[Sample] = [
        (value, 1.0, r.machine) for r in noise.counted(run) for value in r.samples.get(name, ())
    ]
    return inside + [(value, 1.0, None) for value in run.samples.get(name, ())]


@dataclass(frozen=True)
class _Sides:
    before: Sequence[Run]
    now: Sequence[Run]
    fit: noise.Adjustment
    rules: Rules

    def judge_metric(self, name: str, metric: Metric, tolerance: float) -> Change:
        fit = self.fit
        if not metric.adjusted:
            # We cannot tell how a user's own timing follows the machine, so allow for all of it.
            timing = metric.unit.rpartition("/")[2] in TIME_UNITS
            fit = noise.Adjustment(added_spread=timing * fit.share * noise.UNADJUSTED_SPREAD)
        return replace(self, fit=fit).judge(
            lambda run: _samples(run, name), metric.better, tolerance
        )

    def judge(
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
            return Change("new")
        # Ratios where they make sense; differences for a metric that is zero or negative.
        relative = all(min(s[0] for s in run) >= 0 < max(s[0] for s in run) for run in old + new)
        scale = 1.0 if relative else abs(fmean(s[0] for run in old for s in run))
        known = [self.fit.slowdown(at) for run in old for _, _, at in run if at]
        usual = fmean(known) if known else 0.0
        levels = [
            [
                level(
                    [v * math.exp(usual - self.fit.slowdown(at)) if at else v for v, _, at in run],
                    [weight for _, weight, _ in run],
                    relative=relative,
                )
                for run in side
            ]
            for side in (old, new)
        ]
        floor = scale * (noise.RUN_SPREAD + self.fit.added_spread)
        # Fewer samples than rounds were not taken round by round, so they were judged only once.
        looks = self.rules.looks if len(new[-1]) >= self.rules.min_rounds else 1
        found = estimate(levels[0], levels[1], floor, looks)
        if better == "lower":
            found = replace(found, value=-found.value)
        doubt = scale * self.fit.doubt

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
            return Change(verdict, unsettled=unsettled)  # Nothing is a fraction of zero.
        interval = (fraction(found.value - error), fraction(found.value + error))
        return Change(verdict, fraction(found.value), interval, unsettled)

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
