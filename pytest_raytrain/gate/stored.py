"""The stored check: whether new rounds are clearly safe, or beyond what the machine explains.

1. The machine's speed is taken out of every round.
2. The baseline's stalls are set aside, unless they come like clockwork.
3. The runs' means are compared, with a margin for rounds, for runs and for the machine.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import NormalDist, fmean, median, variance

from pytest_raytrain.gate import machine, stalls
from pytest_raytrain.gate.change import (
    ALPHA,
    Change,
    Estimate,
    Figure,
    Sample,
    Scale,
    mean,
    pooled_variance,
    sampling_margin,
)
from pytest_raytrain.gate.machine import HALF, UNSEEN_COST, Correction
from pytest_raytrain.model import memory, readings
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

# A step that fills this part of the rounds sets their pace, however busy the CPU is.
_PACED = 0.9
# A stall that the baseline set aside is forgiven up to this many times its length. With less, its
# own variation would fail a test, and with no bound a small hiccup would excuse a large stall.
_STALL_SLACK = 2
# These add to the spread between runs of CPU-bound work, in log units. Without them, unchanged
# code would fail in a fit, whose rounds share its processes; in a start, which is one sample; and
# in a benchmark that is too brief to be probed.
_FIT_SPREAD, _START_SPREAD, _BRIEF_SPREAD = 0.03, 0.15, 0.5
# The assumed spread between runs counts as this many runs. Without it, two saves that agree by
# chance would fail the next run.
_PRIOR_RUNS = 3
# A figure with one sample a run, such as a loss, could never be `ok` with fewer degrees of freedom.
_LEAST_FREEDOM = 3

Runs = list[list[Sample]]


class StoredCheck:
    def __init__(self, before: Measurement, now: Measurement) -> None:
        self._whole = before, now
        self._before, self._now = _at_the_same_places(before, now)
        self.correction = machine.correction(
            readings.readings_of(counted_rounds(before)),
            readings.readings_of(counted_rounds(now)),
            most_share=_most_cpu_share(before),
            may_only_wait=_producers_run_ahead(before),
        )

    def change(self, figure: Figure, doubt: float = 0.0) -> Change:
        """Compares one figure. `doubt` widens both ends of its interval."""
        change = self._corrected_change(figure, doubt)
        if not (figure.adjusted and change.is_beyond_the_machine):
            return change
        # A probe in another version corrects nothing, yet may be the only one that saw the machine
        # slow down. Without this second look, an unpinned upgrade would fail the same code.
        by_all_probes = StoredCheck(*map(machine.without_probe_versions, self._whole))
        is_beyond = by_all_probes._corrected_change(figure, doubt).is_beyond_the_machine
        return replace(change, may_be_the_machine=not is_beyond)

    def _corrected_change(self, figure: Figure, doubt: float) -> Change:
        correction = self.correction if figure.adjusted else Correction()
        correction = replace(
            correction, run_spread=self._run_spread(figure), doubt=correction.doubt + doubt
        )
        change = self._change(figure, correction)
        if change.change is None or not figure.adjusted:
            return change
        as_measured = replace(figure, adjusted=False, tolerance=max(HALF, figure.tolerance) - 1e-9)
        measured = self._change(as_measured, Correction())
        if change.verdict == "regressed":
            # Work need not follow the probes, and faster ones alone would fail the same code.
            only_adjusted = (measured.change or 0) >= -figure.tolerance
            return replace(change, may_be_the_machine=change.may_be_the_machine or only_adjusted)
        if figure.metric is None and measured.verdict == "regressed" and self.can_halve():
            return replace(change, verdict="regressed", halved=measured.change)
        # For the same reason, slower probes alone would call unchanged work `improved`.
        if change.verdict == "improved" and (measured.change or 0) <= figure.tolerance:
            return replace(change, verdict="ok")
        return change

    def _change(self, figure: Figure, correction: Correction) -> Change:
        before, now = (_samples(side, figure, correction) for side in (self._before, self._now))
        # These are the new samples without the disturbed rounds that count again as stalls.
        counted = _samples(self._now, figure, correction, readings.counted)
        if whole := memory.run_values(*self._whole, figure.metric):
            # Each value stands for all the rounds of its run, whose noise is in the run's spread.
            before = [[Sample(value)] * MIN_ROUNDS for value in whole.before]
            now = counted = [[Sample(value)] * MIN_ROUNDS for value in whole.now]
            correction = replace(correction, run_spread=machine.RUN_SPREAD + whole.spread)
        if not before or not now:
            return Change("new", figure.tolerance)
        scale = figure.scale(_values(*before), _values(*now))
        lasting, length = now, max(map(len, counted), default=1)
        if figure.better == "lower" and scale.unit is None:
            period = stalls.period(_values(before[-1]))
            if period and len(counted) == len(now) and min(map(len, before + counted)) >= period:
                # Checkpoints are work, and longer ones would pass if they were set aside. Whole
                # periods hold equally many, wherever in a period each side began.
                before = [_by_period(run, period) for run in before]
                # A round that counts again could push the last checkpoint out, and so hide a drop.
                now = lasting = [
                    max((_by_period(run, period) for run in both), key=mean)
                    for both in zip(now, counted, strict=True)
                ]
                length = max(1, length // period)
            else:
                before, now, lasting = _without_hiccups(before, now)
        estimate = _estimate(before, now, lasting, length, scale, correction)
        change = scale.change_of(estimate, figure.tolerance, sum(map(len, now)))
        # Some work follows the machine further than the probes, or suffers more from neighbours
        # than the readings show. Either would fail the same code.
        return replace(change, may_be_the_machine=abs(estimate.value) < correction.reach)

    def can_halve(self) -> bool:
        """Returns whether half the throughput is a regression, whatever the machine seemed to do.

        A lasting neighbour can halve unchanged work, and so can one slow moment if it is brief.
        """
        return readings.any_quiet(self._now.runs) and not self._is_brief()

    def _is_brief(self) -> bool:
        sides = (self._before.runs, self._now.runs)
        return self._now.kind == BENCHMARK and any(map(readings.is_brief, sides))

    def _run_spread(self, figure: Figure) -> float:
        """Returns the spread between runs that is assumed until the baseline shows its own."""
        share = self.correction.cpu_share
        if figure.adjusted and self._is_brief() and not self.correction.slopes:
            return machine.RUN_SPREAD + share * _BRIEF_SPREAD
        if figure.adjusted:
            return self.correction.run_spread + (share * _FIT_SPREAD if self._now.of_fits else 0)
        spread = 0.0
        if self._now.metrics[figure.metric or ""].unit.rpartition("/")[2] in TIME_UNITS:
            # A user's own timing is not corrected, so a slow minute would fail it without this.
            spread = share * machine.UNPROBED_SPREAD
        starts = readings.readings_of([run.warm_up for run in self._before.runs if run.warm_up])
        is_a_jobs_start = (figure.metric, self._now.kind) == (STARTUP, STEADY_JOB)
        if (figure.metric in (WARM_UP, FIRST_BATCH) or is_a_jobs_start) and starts:
            # A start is only half of a stream's warm-up, and would get half the spread it needs.
            busy = min(1.0, 2 * fmean(map(readings.cpu_share, starts)))
            spread = max(spread, busy * _START_SPREAD)
        return machine.RUN_SPREAD + spread


def _at_the_same_places(before: Measurement, now: Measurement) -> tuple[Measurement, Measurement]:
    """Leaves out of both sides the first rounds that either lost to a neighbour.

    Otherwise work that settles would have its slow first rounds compared with later ones.
    """

    def lost(run: Run) -> int:
        return run.rounds.index(readings.counted(run)[0])

    def cut(run: Run) -> Run:
        rest = run.rounds[skipped:]
        has_enough = len(readings.undisturbed(rest)) >= readings.ENOUGH_UNDISTURBED
        return run.but(rounds=rest) if lost(run) < skipped and has_enough else run

    skipped = max(lost(readings.counted_runs(side.runs)[-1]) for side in (before, now))
    return before.but(runs=list(map(cut, before.runs))), now.but(runs=list(map(cut, now.runs)))


def _most_cpu_share(before: Measurement) -> float:
    """Returns the part of the time that a sleeping step leaves, or a faster CPU would fail it."""
    step_s, rounds = before.work.get("step_s"), counted_rounds(before)
    if not isinstance(step_s, int | float):
        return 1.0
    batches = sum(round_.batches or 0 for round_ in rounds)
    slept = step_s * batches / sum(round_.seconds for round_ in rounds)
    return 1 - slept if _PACED <= slept <= 1 else 1.0


def _producers_run_ahead(before: Measurement) -> bool:
    """Returns whether it is the producers that keep the CPU busy, ahead of a fed consumer.

    That consumer may only sleep, and a correction for the CPU's speed would then fail it.
    """
    rounds = counted_rounds(before)
    stages = [round_.stages for round_ in rounds if round_.stages]
    producing_s = sum(sum([*part.read.values(), *part.preprocess.values()]) for part in stages)
    computing_s = sum(round_.machine.own * round_.seconds for round_ in rounds if round_.machine)
    starved_s = sum(part.starved for part in stages)
    is_ahead = starved_s < (1 - _PACED) * sum(round_.seconds for round_ in rounds)
    return is_ahead and producing_s > computing_s / 2 > 0


def compared_rounds(run: Run) -> list[Round]:
    """Returns the rounds that count, and the disturbed ones that no neighbour explains.

    The longer a round, the likelier it is disturbed, so leaving all those out would hide stalls.
    """
    counted = readings.counted(run)
    usual, kept, rounds = median(seconds_per_row(counted)), set(map(id, counted)), []
    for round_ in run.rounds:
        if id(round_) in kept:
            rounds.append(round_)
        elif reading := round_.machine:
            seconds = round_.seconds * (1 - readings.lost_at_most(reading))
            # What a neighbour costs unseen would otherwise count as a stall of the work.
            if seconds / round_.rows > UNSEEN_COST * stalls.FACTOR * usual:
                alone = reading.but(others=0.0, steal=0.0)
                rounds.append(round_.but(seconds=seconds / UNSEEN_COST, machine=alone))
    return rounds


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


def _values(*runs: Sequence[Sample]) -> list[float]:
    return [sample.value for run in runs for sample in run]


def _without_hiccups(before: Runs, now: Runs) -> tuple[Runs, Runs, Runs]:
    """Returns the baseline's samples, the new ones, and what of those cannot be bad luck."""
    # A hiccup that stayed in the baseline would hide every later drop.
    counts = [len(stalls.places(_values(run))) for run in before]
    calm = [stalls.shortened(run, count) for run, count in zip(before, counts, strict=True)]
    most = max(counts)
    slack = _STALL_SLACK * max(
        max(whole).value - max(cut).value for whole, cut in zip(before, calm, strict=True)
    )
    # Stalls at odd times may be part of the work, which would fail whenever it had more by chance.
    lasting = [stalls.shortened(run, max(0, 2 * most - 1), by=slack) for run in now]
    # One hiccup would fail unchanged code. Among several runs, the worst run is forgiven instead.
    if len(now) == 1 and len(now[0]) >= stalls.LEAST_DURATIONS:
        lasting = [stalls.shortened(lasting[0], 1)]
    return calm, [stalls.shortened(run, most, by=slack) for run in now], lasting


def _by_period(run: Sequence[Sample], period: int) -> list[Sample]:
    blocks = [run[start : start + period] for start in range(0, len(run) - period + 1, period)]
    return [Sample(mean(block), sum(sample.weight for sample in block)) for block in blocks]


def _estimate(
    before: Runs, now: Runs, lasting: Runs, length: int, scale: Scale, correction: Correction
) -> Estimate:
    # The baseline gives only as many rounds as the new side took. Otherwise work that gets faster
    # as it runs would fail when a comparison stops early, and work that slows would hide a drop.
    matched = [run[:length] for run in before]
    old, new, kept = ([scale.score(mean(run)) for run in side] for side in (matched, now, lasting))
    value = fmean(new) - fmean(old)
    # The worst of several runs counts as the second worst, or one unlucky fit would fail a test.
    second_worst = max(sorted(kept)[:2])
    lasts = fmean(max(score, second_worst) for score in kept) - fmean(old)
    usual, usual_freedom = _variance(before, scale)
    today, todays_freedom = _variance(now, scale)
    shared = math.hypot(
        _run_margin(old, correction.run_spread) * math.sqrt(1 / len(old) + 1 / len(new)),
        sampling_margin(usual / sum(map(len, matched)), usual_freedom),
    )
    # The lower end goes by the new side's spread, or erratic code would be `ok`. The upper end goes
    # by the baseline's, or a drop could hide in the noise that it brings.
    count = sum(map(len, now))
    below = math.hypot(shared, sampling_margin(today / count, todays_freedom))
    above = math.hypot(shared, sampling_margin(usual / count, usual_freedom))
    low = value - below - correction.doubt + min(0.0, correction.may_explain)
    high = lasts + above + correction.doubt + max(0.0, correction.may_explain)
    return Estimate(value, low, high, lasts)


def _variance(runs: Runs, scale: Scale) -> tuple[float, int]:
    """Returns the variance of one sample's score within its run, and the degrees of freedom."""
    squares, freedom = 0.0, sum(len(run) - 1 for run in runs)
    for run in runs:
        centre = mean(run)
        size = centre if scale.unit is None else scale.unit or 1e-30
        squares += sum(((sample.value - centre) / size) ** 2 for sample in run)
    return pooled_variance(squares, freedom), max(freedom, _LEAST_FREEDOM)


def _run_margin(scores: Sequence[float], assumed_spread: float) -> float:
    """Returns half the width of the interval for one run, which no number of rounds narrows."""
    freedom = len(scores) - 1
    observed = variance(scores) if freedom else 0.0
    pooled = (_PRIOR_RUNS * assumed_spread**2 + freedom * observed) / (_PRIOR_RUNS + freedom)
    # Runs that vary more than was assumed are believed, or the next like them would fail.
    return NormalDist().inv_cdf(1 - ALPHA) * math.sqrt(max(pooled, observed))
