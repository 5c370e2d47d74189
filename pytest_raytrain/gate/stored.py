"""The stored check: whether new rounds are clearly safe, or beyond what the machine explains.

1. The machine's speed is taken out of every round.
2. The baseline's stalls are set aside, unless they come like clockwork.
3. The runs' means are compared, with a margin for rounds, for runs and for the machine.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean, median
from typing import NamedTuple

from pytest_raytrain.gate import machine, stalls
from pytest_raytrain.gate.change import (
    Change,
    Estimate,
    Scale,
    pooled_variance,
    run_margin,
    sampling_margin,
)
from pytest_raytrain.gate.machine import Correction
from pytest_raytrain.gate.samples import Figure, Sample, mean, values_of, with_values
from pytest_raytrain.gate.whole_runs import run_values
from pytest_raytrain.model import readings
from pytest_raytrain.model.figures import counted_rounds, seconds_per_row
from pytest_raytrain.model.measurement import (
    BENCHMARK,
    FIRST_BATCH,
    STARTUP,
    STEADY_JOB,
    TIME_UNITS,
    WARM_UP,
    Measurement,
    Round,
    Run,
)
from pytest_raytrain.model.rules import MIN_ROUNDS

HALF = 0.5
# A step that fills this part of the rounds sets their pace, however busy the CPU is.
_PACED = 0.9
# Through caches and memory, a neighbour may slow a round by this factor beyond the time it takes.
_UNSEEN_COST = 1.5
# A stall that the baseline set aside may be this many times as long when it comes again.
_STALL_SLACK = 2
# What is added to the spread between runs, in log units, for work that keeps the CPU busy: a fit,
# whose rounds all share its processes; a start; and a benchmark that is too brief to be probed.
_FIT_SPREAD, _START_SPREAD, _BRIEF_SPREAD = 0.03, 0.15, 0.5
_LEAST_FREEDOM = _LEAST_ROUNDS = 3

Runs = list[list[Sample]]


class StoredCheck:
    def __init__(self, before: Measurement, now: Measurement) -> None:
        self._whole = before, now
        self._before, self._now = _at_the_same_places(before, now)
        old, new = (readings.readings_of(counted_rounds(side)) for side in (before, now))
        self.correction = machine.correction(old, new, _most_cpu_share(before))
        if _may_not_follow_the_cpu(before):
            self.correction = machine.in_doubt(self.correction)

    def change(self, figure: Figure, doubt: float = 0.0) -> Change:
        """`doubt` widens both ends of the interval."""
        correction = self.correction if figure.adjusted else Correction()
        correction = replace(
            correction, run_spread=self._run_spread(figure), doubt=correction.doubt + doubt
        )
        found = self._change(figure, correction)
        if found.change is None or not figure.adjusted:
            return found
        # The correction may be wrong, so it makes no gain by itself and excuses no halving.
        as_measured = replace(figure, adjusted=False, tolerance=max(HALF, figure.tolerance) - 1e-9)
        measured = self._change(as_measured, Correction())
        if found.verdict == "regressed":
            return replace(found, only_adjusted=(measured.change or 0) >= -figure.tolerance)
        if figure.metric is None and measured.verdict == "regressed" and self.can_halve():
            return replace(found, verdict="regressed", halved=measured.change)
        if found.verdict == "improved" and (measured.change or 0) <= figure.tolerance:
            return replace(found, verdict="ok")
        return found

    def _change(self, figure: Figure, correction: Correction) -> Change:
        before, now = (_samples(side, figure, correction) for side in (self._before, self._now))
        # A stalled round that counts again must not change which rounds are compared with which.
        counted = _samples(self._now, figure, correction, readings.counted)
        if whole := run_values(*self._whole, figure.metric):
            # Each stands for all the rounds of its run, whose noise is in the run's spread.
            before, now = ([[Sample(value)] * MIN_ROUNDS for value in side] for side in whole[:2])
            correction = replace(correction, run_spread=machine.RUN_SPREAD + whole.spread)
            counted = now
        if not before or not now:
            return Change("new", figure.tolerance)
        scale = figure.scale(*([s.value for run in side for s in run] for side in (before, now)))
        lasting, length = now, max(map(len, counted), default=1)
        if figure.better == "lower" and scale.unit is None:
            period = stalls.period(values_of(before[-1]))
            if period and len(counted) == len(now) and min(map(len, before + counted)) >= period:
                # Whole periods hold equally many stalls, wherever in a period each side began.
                before = [_by_period(run, period) for run in before]
                # A round that counts again must not push a slower one out of the last period.
                now = [
                    max((_by_period(run, period) for run in both), key=mean)
                    for both in zip(now, counted, strict=True)
                ]
                lasting, length = now, max(1, length // period)
            else:
                before, now, lasting = _without_hiccups(before, now)
        estimate = _estimate(before, now, lasting, length, scale, correction)
        found = scale.judged(estimate, figure.tolerance, sum(map(len, now)))
        return replace(found, mostly_the_machine=abs(estimate.value) < abs(correction.slowdown))

    def can_halve(self) -> bool:
        """Whether half the throughput is a regression, whatever the machine seemed to do."""
        return readings.any_quiet(self._now.runs) and not self._is_brief()

    def _is_brief(self) -> bool:
        sides = (self._before.runs, self._now.runs)
        return self._now.kind == BENCHMARK and any(map(readings.is_brief, sides))

    def _run_spread(self, figure: Figure) -> float:
        """The spread between runs of unchanged code that is assumed until they show their own."""
        share = self.correction.cpu_share
        if figure.adjusted and self._is_brief() and not self.correction.slopes:
            return machine.RUN_SPREAD + share * _BRIEF_SPREAD
        if figure.adjusted:
            return self.correction.run_spread + (share * _FIT_SPREAD if self._now.of_fits else 0)
        spread = 0.0
        if self._now.metrics[figure.metric or ""].unit.rpartition("/")[2] in TIME_UNITS:
            # Nothing tells how a user's own timing follows the machine, so all of it is allowed.
            spread = share * machine.UNPROBED_SPREAD
        starts = readings.readings_of([run.warm_up for run in self._before.runs if run.warm_up])
        is_a_jobs_start = (figure.metric, self._now.kind) == (STARTUP, STEADY_JOB)
        if (figure.metric in (WARM_UP, FIRST_BATCH) or is_a_jobs_start) and starts:
            # A stream's start is only half of its warm-up.
            busy = min(1.0, 2 * fmean(map(readings.cpu_share, starts)))
            spread = max(spread, busy * _START_SPREAD)
        return machine.RUN_SPREAD + spread


def _at_the_same_places(before: Measurement, now: Measurement) -> tuple[Measurement, Measurement]:
    """Work may settle as it runs, so first rounds that one side lost do not count on the other."""

    def lost(run: Run) -> int:
        return run.rounds.index(readings.counted(run)[0])

    def is_cut(run: Run) -> bool:
        return (
            lost(run) < skipped and len(readings.undisturbed(run.rounds[skipped:])) >= _LEAST_ROUNDS
        )

    skipped = max(lost(readings.counted_runs(side.runs)[-1]) for side in (before, now))
    old, new = (
        side.but(
            runs=[run.but(rounds=run.rounds[skipped:]) if is_cut(run) else run for run in side.runs]
        )
        for side in (before, now)
    )
    return old, new


def _may_not_follow_the_cpu(before: Measurement) -> bool:
    """Producers that run ahead keep the CPU busy, although the consumer may only sleep."""
    rounds = counted_rounds(before)
    stages = [round_.stages for round_ in rounds if round_.stages]
    producing_s = sum(sum([*part.read.values(), *part.preprocess.values()]) for part in stages)
    computing_s = sum(round_.machine.own * round_.seconds for round_ in rounds if round_.machine)
    starved_s = sum(part.starved for part in stages)
    is_ahead = starved_s < (1 - _PACED) * sum(round_.seconds for round_ in rounds)
    return is_ahead and producing_s > computing_s / 2 > 0


def compared_rounds(run: Run) -> list[Round]:
    """The rounds that count, and the disturbed ones that stalled beyond any neighbour's doing.

    The longer a round, the likelier it is disturbed, so leaving all those out would hide stalls.
    """
    counted = readings.counted(run)
    usual, kept, found = median(seconds_per_row(counted)), set(map(id, counted)), []
    for round_ in run.rounds:
        if id(round_) in kept:
            found.append(round_)
        elif reading := round_.machine:
            seconds = round_.seconds * (1 - readings.lost_at_most(reading))
            if seconds / round_.rows > _UNSEEN_COST * stalls.FACTOR * usual:
                alone = reading.but(others=0.0, steal=0.0)
                found.append(round_.but(seconds=seconds / _UNSEEN_COST, machine=alone))
    return found


def _samples(
    side: Measurement,
    figure: Figure,
    correction: Correction,
    rounds_of: Callable[[Run], list[Round]] = compared_rounds,
) -> Runs:
    runs = [
        figure.samples(rounds_of(run), correction)
        + [Sample(value) for value in run.samples.get(figure.metric or "", ())]
        for run in readings.counted_runs(side.runs)
    ]
    return [run for run in runs if run]


def _without_hiccups(before: Runs, now: Runs) -> tuple[Runs, Runs, Runs]:
    """The baseline's samples, the new ones, and what of the new ones cannot be bad luck."""
    counts = [len(stalls.places(values_of(run))) for run in before]
    calm = [_shortened(run, count) for run, count in zip(before, counts, strict=True)]
    most = max(counts)
    slack = _STALL_SLACK * max(
        max(a).value - max(b).value for a, b in zip(before, calm, strict=True)
    )
    # Stalls at odd times may be part of the work, and chance may give the new side more of them.
    lasting = [_shortened(run, max(0, 2 * most - 1), slack) for run in now]
    # One stall alone fails nothing. Among several runs, the unluckiest run is forgiven instead.
    if len(now) == 1 and len(now[0]) >= stalls.LEAST_DURATIONS:
        lasting = [_shortened(lasting[0], 1)]
    return calm, [_shortened(run, most, slack) for run in now], lasting


def _shortened(run: Sequence[Sample], count: int, by: float = math.inf) -> list[Sample]:
    return with_values(run, stalls.shortened(values_of(run), count, by))


def _by_period(run: Sequence[Sample], period: int) -> list[Sample]:
    blocks = [run[start : start + period] for start in range(0, len(run) - period + 1, period)]
    return [Sample(mean(block), sum(sample.weight for sample in block)) for block in blocks]


class _Spread(NamedTuple):
    variance: float
    """Of one sample's score."""
    freedom: int

    @classmethod
    def within(cls, runs: Runs, scale: Scale) -> "_Spread":
        squares, freedom = 0.0, sum(len(run) - 1 for run in runs)
        for run in runs:
            centre = mean(run)
            size = centre if scale.unit is None else scale.unit or 1e-30
            squares += sum(((sample.value - centre) / size) ** 2 for sample in run)
        # A figure with one sample a run, such as a loss, has only the assumed spread to go by.
        return cls(pooled_variance(squares, freedom), max(freedom, _LEAST_FREEDOM))

    def margin(self, runs: Runs) -> float:
        """For the mean of those runs, if their samples vary like this."""
        return sampling_margin(self.variance / sum(map(len, runs)), self.freedom)


def _estimate(
    before: Runs, now: Runs, lasting: Runs, length: int, scale: Scale, correction: Correction
) -> Estimate:
    # Work may settle as it runs, so the baseline gives only as many rounds as the new side took.
    matched = [run[:length] for run in before]
    old, new, kept = ([scale.score(mean(run)) for run in side] for side in (matched, now, lasting))
    value = fmean(new) - fmean(old)
    # One unlucky run among several fails nothing.
    lasts = -fmean(stalls.shortened([-score for score in kept], 1)) - fmean(old)
    usual = _Spread.within(before, scale)
    runs = run_margin(old, usual.variance / min(map(len, matched)), correction.run_spread)
    shared = math.hypot(runs * math.sqrt(1 / len(old) + 1 / len(new)), usual.margin(matched))
    below = math.hypot(shared, _Spread.within(now, scale).margin(now))
    below += max(0.0, -correction.may_explain)
    # The upper end goes by the baseline's spread, so that erratic code cannot hide in its own.
    above = math.hypot(shared, usual.margin(now)) + max(0.0, correction.may_explain)
    return Estimate(
        value, value - below - correction.doubt, lasts + above + correction.doubt, lasts
    )


def _most_cpu_share(before: Measurement) -> float:
    step_s, rounds = before.work.get("step_s"), counted_rounds(before)
    if not isinstance(step_s, int | float):
        return 1.0
    batches = sum(round_.batches or 0 for round_ in rounds)
    slept = step_s * batches / sum(round_.seconds for round_ in rounds)
    return 1 - slept if _PACED <= slept <= 1 else 1.0
