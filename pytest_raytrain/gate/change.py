"""One metric on two sides: its change, the interval around that, and its verdict."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from pytest_raytrain.gate import noise, stalls
from pytest_raytrain.gate.estimate import Estimate, Level, estimate, level
from pytest_raytrain.gate.figures import Sample, samples_of, seconds_per_row
from pytest_raytrain.gate.matching import matched_rounds
from pytest_raytrain.gate.model import (
    FIRST_BATCH,
    TIME_UNITS,
    WARM_UP,
    Better,
    Metric,
    Run,
    Verdict,
)
from pytest_raytrain.gate.rules import Rules

# A stall that the baseline set aside may be this many times as long when it comes again.
_STALL_SLACK = 2


@dataclass(frozen=True)
class Change:
    """One metric against its baseline. Fractions of the baseline; negative is worse."""

    verdict: Verdict
    tolerance: float
    change: float | None = None
    interval: tuple[float, float] | None = None
    unsettled: bool = False
    """More rounds could decide it, or take back a verdict that is barely beyond the tolerance."""
    overruled: float | None = None
    """The change as measured, where it is `regressed` only because the throughput halved."""
    in_disturbed_rounds: bool = False
    """It is `regressed` only with the rounds that do not otherwise count."""
    lasting: float | None = None
    """The change without the new side's one worst run, and without a stall that did not recur."""
    baseline: float | None = None
    """The baseline's figure in the rounds that were compared."""

    @property
    def beyond_tolerance(self) -> bool:
        return (self.change or 0) < -self.tolerance


@dataclass(frozen=True)
class Sides:
    before: Sequence[Run]
    now: Sequence[Run]
    adjustment: noise.Adjustment
    rules: Rules

    def throughput_change(self, tolerance: float) -> Change:
        return self._change(seconds_per_row, "lower", tolerance, as_rate=True)

    def metric_change(self, name: str, metric: Metric, tolerance: float) -> Change:
        adjustment = self.adjustment
        if not metric.adjusted:
            # We cannot tell how a user's own timing follows the machine, so allow for all of it.
            timing = metric.unit.rpartition("/")[2] in TIME_UNITS
            spread = adjustment.share * noise.UNADJUSTED_SPREAD if timing else 0.0
            if name in (WARM_UP, FIRST_BATCH):
                spread = max(spread, noise.start_spread(self.before))
            adjustment = noise.Adjustment(added_spread=spread)
        return replace(self, adjustment=adjustment)._change(
            lambda run: samples_of(run, name), metric.better, tolerance
        )

    def _change(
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
        old, new = self._adjusted(old, new)
        # Only throughput is measured for longer to see whether a stall recurs.
        followed_by = stalls.RECURS_WITHIN if as_rate else 0
        count = matched_rounds(self.before, self.now)
        relative, levels = _levels(old, new, count, better, followed_by)
        scale = 1.0 if relative else abs(fmean(one.value for run in old for one in run))
        floors = [scale * spread for spread in self.adjustment.run_spreads]
        # Fewer samples than rounds were not taken round by round, so they were judged only once.
        looks = self.rules.looks if len(new[-1]) >= self.rules.min_rounds else 1

        def estimated(sides: tuple[list[Level], list[Level], list[Level]]) -> Estimate:
            return replace(
                estimate(*sides, floors, looks, better),
                doubt=scale * self.adjustment.doubt,
                doubt_above=scale * self.adjustment.denied,
            )

        found = estimated(levels)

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
        # Stalls that come at odd times make a baseline's mean unsure, but not its other rounds.
        if as_rate and (calm := _without_stalls(old, new)):
            _, calm_levels = _levels(*calm, count, better, followed_by)
            between = estimated(calm_levels)
            if _verdict(between, limit) == "regressed":
                found = replace(found, at_most=between.high)
        verdict = _verdict(found, limit)
        unsettled = verdict != "ok" and self._could_change(verdict, found, limit)
        if scale == 0:
            return Change(verdict, tolerance, unsettled=unsettled)  # Nothing is a fraction of zero.
        return Change(
            verdict,
            tolerance,
            fraction(found.value),
            (fraction(found.low), fraction(found.high)),
            unsettled,
            lasting=fraction(found.lasting),
            baseline=math.exp(-fmean(one.mean for one in levels[0])) if as_rate else None,
        )

    def _adjusted(self, *sides: list[list[Sample]]) -> list[list[list[Sample]]]:
        """As on the baseline's machine at its usual speed."""
        slowdown = self.adjustment.slowdown
        known = [slowdown(one.machine) for run in sides[0] for one in run if one.machine]
        usual = fmean(known) if known else 0.0

        def adjusted(one: Sample) -> Sample:
            factor = math.exp(usual - slowdown(one.machine)) if one.machine else 1.0
            return one._replace(value=one.value * factor)

        return [[list(map(adjusted, run)) for run in side] for side in sides]

    def _could_change(self, verdict: Verdict, found: Estimate, limit: float) -> bool:
        """Whether the rounds left in the budget could plausibly end in another verdict."""
        done = min(1.0, len(noise.counted(self.now[-1])) / self.rules.max_rounds)
        return any(_verdict(one, limit) != verdict for one in found.at_the_end(done))


def paired_change(found: Estimate, tolerance: float) -> Change:
    """Of throughput, from an estimate of the log rate."""
    value, low, high, lasting = (
        math.expm1(min(200.0, one)) for one in (found.value, found.low, found.high, found.lasting)
    )
    verdict = _verdict(found, -math.log1p(-tolerance))
    return Change(verdict, tolerance, value, (low, high), lasting=lasting)


def _levels(
    old: list[list[Sample]], new: list[list[Sample]], count: int, better: Better, followed_by: int
) -> tuple[bool, tuple[list[Level], list[Level], list[Level]]]:
    """Whether they are logarithms; and the baseline's runs, the new ones, and what lasts of those.

    The mean of each is over its first `count` rounds.
    """
    if not all(any(one.place < count for one in run) for run in old + new):
        count = 1 + max(one.place for run in old + new for one in run)
    values = [[[one.value for one in run] for run in side] for side in (old, new, new)]
    # Ratios where they make sense; differences for a metric that is zero or negative.
    relative = all(
        min(one.value for one in run) >= 0 < max(one.value for one in run if one.place < count)
        for run in old + new
    )
    if better == "lower" and all(one.value > 0 for run in old + new for one in run):
        values = _without_hiccups(values[0], values[1], followed_by)
    before, now, lasting = (
        [
            level(
                own,
                [one.weight for one in run],
                relative=relative,
                compared=[one.place < count for one in run],
            )
            for run, own in zip(side, side_values, strict=True)
        ]
        for side, side_values in zip((old, new, new), values, strict=True)
    )
    return relative, (before, now, lasting)


def _without_hiccups(
    old: list[list[float]], new: list[list[float]], followed_by: int
) -> list[list[list[float]]]:
    """The baseline's values, the new ones, and what lasts of those."""
    # The baseline's lone stall may yet be part of the work, so the new side is allowed as many.
    if excess := max(map(stalls.excess, old)):
        usual = max(map(len, old))
        new = [stalls.shortened(run, -(-len(run) // usual), _STALL_SLACK * excess) for run in new]
        old = [stalls.without_longest(run) if stalls.excess(run) else run for run in old]
    lasting = [
        stalls.without_longest(run, followed_by) if len(run) >= stalls.LEAST_DURATIONS else run
        for run in new
    ]
    return [old, new, lasting]


def _without_stalls(
    old: list[list[Sample]], new: list[list[Sample]]
) -> tuple[list[list[Sample]], list[list[Sample]]] | None:
    """The baseline without its stalls, and the new side without its slower half.

    Chance may have given the new side more stalls than the baseline.
    """
    counts = [len(stalls.places([one.value for one in run])) for run in old]
    if max(counts) < 2:
        return None

    def cut(run: list[Sample], count: int) -> list[Sample]:
        values = stalls.shortened([one.value for one in run], count, math.inf)
        return [one._replace(value=value) for one, value in zip(run, values, strict=True)]

    return list(map(cut, old, counts)), [cut(run, len(run) // 2) for run in new]


def _verdict(found: Estimate, limit: float) -> Verdict:
    if found.lasting < -limit and found.high < 0:
        return "regressed"
    if found.value > limit and found.low > 0:
        return "improved"
    return "ok" if found.low >= -limit else "inconclusive"
