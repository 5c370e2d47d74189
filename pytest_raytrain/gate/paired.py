"""The paired estimator, for the rate and every gated metric of two sides that took turns.

The change is the log ratio of the two sides' totals over all pairs. Its interval joins a jackknife
over the pairs with an allowance for what differs between launches.

It is looked at after every pair, and each look is another chance to be wrong. So the Nth pair, and
the Nth launch, each allow an Nth of the error. A seeded simulation checks that.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from pytest_raytrain.gate import machine, slicing, stalls
from pytest_raytrain.gate.change import (
    ALPHA,
    Change,
    Estimate,
    Scale,
    pooled_variance,
    run_margin,
    sampling_margin,
)
from pytest_raytrain.gate.samples import Figure, mean
from pytest_raytrain.gate.slicing import PairedRounds
from pytest_raytrain.gate.whole_runs import run_values
from pytest_raytrain.model.measurement import Measurement
from pytest_raytrain.model.readings import readings_of

# The spread of the difference between two launches of the same code, which pairing leaves in.
_LAUNCH_SPREAD, _FIT_SPREAD = 0.015, 0.03


class Pair(NamedTuple):
    before: float
    now: float
    weight: float
    run: int


class PairedCheck:
    def __init__(self, before: Measurement, now: Measurement) -> None:
        self._before, self._now = before, now
        self._turns = slicing.deciding(slicing.paired_rounds(before, now))
        self.sliced = self._turns[0].sliced
        # Slices meet the same machine. Longer turns do not quite, so their readings are used.
        whole = [turn for turn in self._turns if not turn.sliced]
        self.correction = machine.correction(
            [reading for turn in whole for reading in readings_of(turn.before)],
            [reading for turn in whole for reading in readings_of(turn.now)],
        )

    def change(self, figure: Figure, doubt: float = 0.0) -> Change:
        """`doubt` widens both ends of the interval."""
        pairs = [pair for turn in self._turns if (pair := self._pair(turn, figure))]
        pairs += self._pairs_of_runs(figure.metric or "")
        spread = _FIT_SPREAD if self._now.of_fits else _LAUNCH_SPREAD
        if whole := run_values(self._before, self._now, figure.metric):
            both = zip(whole.before, whole.now, strict=False)
            pairs = [Pair(*values, 1.0, run) for run, values in enumerate(both)]
            spread = max(spread, math.sqrt(2) * whole.spread)
        if not pairs:
            return Change("new", figure.tolerance)
        scale = figure.scale([pair.before for pair in pairs], [pair.now for pair in pairs])
        doubt += self.correction.doubt if figure.adjusted else 0.0
        return scale.judged(estimate(pairs, scale, spread, doubt), figure.tolerance, len(pairs))

    def _pair(self, turn: PairedRounds, figure: Figure) -> Pair | None:
        before, now = (figure.samples(side, self.correction) for side in (turn.before, turn.now))
        if not before or not now:
            return None
        return Pair(mean(before), mean(now), sum(sample.weight for sample in now), turn.run)

    def _pairs_of_runs(self, metric: str) -> list[Pair]:
        """What is recorded outside any round, such as a start, has one pair for each run."""
        before, now = (
            [fmean(run.samples[metric]) for run in side.runs if run.samples.get(metric)]
            for side in (self._before, self._now)
        )
        return [Pair(*both, 1.0, run) for run, both in enumerate(zip(before, now, strict=False))]


def estimate(pairs: Sequence[Pair], scale: Scale, launch_spread: float, doubt: float) -> Estimate:
    # A lone hiccup of the other side would hide a drop, and one of ours would fake a drop.
    pairs = _without_lone_hiccup(pairs, scale, of_ours=False)
    value, below = _with_margin(pairs, scale, launch_spread)
    kept = _without_lone_hiccup(pairs, scale, of_ours=True)
    lasting, above = (value, below) if kept is pairs else _with_margin(kept, scale, launch_spread)
    return Estimate(value, value - below - doubt, lasting + above + doubt, lasting)


def _totals(pairs: Sequence[Pair]) -> tuple[float, float, float]:
    before = math.fsum(pair.before * pair.weight for pair in pairs)
    now = math.fsum(pair.now * pair.weight for pair in pairs)
    return before, now, math.fsum(pair.weight for pair in pairs)


def _difference(pairs: Sequence[Pair], scale: Scale) -> float:
    before, now, weight = _totals(pairs)
    return scale.score(now / weight) - scale.score(before / weight)


def _jackknife_squares(pairs: Sequence[Pair], scale: Scale) -> float:
    """The pairs' squared deviations, told by how far the change moves without each of them."""
    before, now, weight = _totals(pairs)
    without = []
    for pair in pairs:
        old, new = before - pair.before * pair.weight, now - pair.now * pair.weight
        if scale.unit is None:  # Rounding must not take what is left of a total to zero.
            old, new = max(old, before * 1e-12), max(new, now * 1e-12)
        rest = weight - pair.weight
        without.append(scale.score(new / rest) - scale.score(old / rest))
    centre = fmean(without)
    return (len(pairs) - 1) ** 2 * sum((value - centre) ** 2 for value in without)


def _with_margin(pairs: Sequence[Pair], scale: Scale, launch_spread: float) -> tuple[float, float]:
    count, freedom = len(pairs), len(pairs) - 1
    squares = _jackknife_squares(pairs, scale) if freedom else 0.0
    variance = max(pooled_variance(squares, freedom), squares / max(1, freedom)) / count
    by_run = defaultdict(list)
    for pair in pairs:
        by_run[pair.run].append(pair)
    runs = [_difference(run, scale) for run in by_run.values()]
    between_runs = run_margin(runs, variance * len(runs), launch_spread, ALPHA / len(runs))
    margin = math.hypot(
        sampling_margin(variance, freedom, ALPHA / count), between_runs / math.sqrt(len(runs))
    )
    return _difference(pairs, scale), margin


def _without_lone_hiccup(pairs: Sequence[Pair], scale: Scale, *, of_ours: bool) -> Sequence[Pair]:
    if scale.unit is not None:
        return pairs
    sign = -1 if of_ours else 1
    found = stalls.places(
        [math.exp(sign * (scale.score(p.now) - scale.score(p.before))) for p in pairs]
    )
    return [*pairs[: found[0]], *pairs[found[0] + 1 :]] if len(found) == 1 else pairs
