"""The paired estimator, for the rate and every gated metric of two sides that took turns.

The change is the log ratio of the two sides' totals over all pairs. Its interval joins a jackknife
over the pairs with Student's interval for what differs between launches.

It is looked at after every pair, and each look is another chance to be wrong. So with N launches
the error that is allowed is divided by N. With N pairs it is divided by N / 2, since those looks
share most of their data. Without either, unchanged code would fail at an unlucky look.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean, variance
from typing import NamedTuple

from scipy import special

from pytest_raytrain.gate import machine, slicing, stalls
from pytest_raytrain.gate.change import (
    ALPHA,
    Change,
    Estimate,
    Figure,
    Scale,
    mean,
    pooled_variance,
    sampling_margin,
)
from pytest_raytrain.gate.slicing import PairedRounds
from pytest_raytrain.model.measurement import CONTINUOUS, Measurement
from pytest_raytrain.model.memory import run_values
from pytest_raytrain.model.readings import readings_of

# Pairing leaves in what differs between launches, such as the layout of memory. The launches show
# how much that is, and this spread counts as two more of them. Alone it gives a margin of 2.5%, or
# twice that for fits, which are a launch each. Without it, one unlucky launch would fail a test.
_PRIOR_SPREAD, _PRIOR_FIT_SPREAD, _PRIOR_LAUNCHES = 0.0087, 0.0174, 2
# A drop ends a comparison only if it also shows at this chance of an error, or a suite of hundreds
# would fail by chance. The second is for a single launch, which has shown nothing of that spread.
_SURE_ALPHA, _SURE_ALPHA_OF_ONE = 0.01, 0.002
# The window of `_pair_variance` grows by one for every so many pairs, up to this.
_PAIRS_A_STEP, _STREAM_WINDOW = 6, 3


class Pair(NamedTuple):
    before: float
    now: float
    weight: float
    run: int


class Noise(NamedTuple):
    """What is known of the noise before the first pair."""

    longest_window: int
    """How many neighbouring pairs may cancel each other in part."""
    prior_spread: float
    least_spread: float = 0.0
    """Both spreads are between launches, in log units."""

    def launch_margin(self, changes: Sequence[float], explained: float, alpha: float) -> float:
        """Returns the margin of the launches' mean. Their pairs give them `explained` variance."""
        count = len(changes)
        observed = max(0.0, variance(changes) - explained) if count > 1 else 0.0
        freedom = _PRIOR_LAUNCHES + count - 1
        pooled = (_PRIOR_LAUNCHES * self.prior_spread**2 + (count - 1) * observed) / freedom
        learnt = special.stdtrit(freedom, 1 - alpha) * math.sqrt(pooled)
        return float(max(learnt, special.ndtri(1 - alpha) * self.least_spread)) / math.sqrt(count)


class PairedCheck:
    def __init__(self, before: Measurement, now: Measurement) -> None:
        self._before, self._now = before, now
        self._turns = slicing.deciding(slicing.paired_rounds(before, now))
        self.sliced = self._turns[0].sliced
        self.latest_pairs = sum(turn.run == len(now.runs) - 1 for turn in self._turns)
        # Slices meet the same machine. Longer turns are corrected, or a neighbour that met only
        # one side's would fail the test.
        whole = [turn for turn in self._turns if not turn.sliced]
        self.correction = machine.correction(
            [reading for turn in whole for reading in readings_of(turn.before)],
            [reading for turn in whole for reading in readings_of(turn.now)],
        )

    def change(self, figure: Figure, doubt: float = 0.0) -> Change:
        """Compares one figure. `doubt` widens both ends of its interval."""
        pairs = [pair for turn in self._turns if (pair := self._pair(turn, figure))]
        pairs += self._pairs_of_runs(figure.metric or "")
        is_cut = self._now.kind in CONTINUOUS and not figure.metric
        noise = Noise(
            longest_window=_STREAM_WINDOW if is_cut else 1,
            prior_spread=_PRIOR_FIT_SPREAD if self._now.of_fits else _PRIOR_SPREAD,
        )
        if whole := run_values(self._before, self._now, figure.metric):
            both = zip(whole.before, whole.now, strict=False)
            pairs = [Pair(*values, 1.0, run) for run, values in enumerate(both)]
            # Two launches that agree by chance would otherwise fail an unchanged leak.
            noise = noise._replace(least_spread=math.sqrt(2) * whole.spread)
        if not pairs:
            return Change("new", figure.tolerance)
        scale = figure.scale([pair.before for pair in pairs], [pair.now for pair in pairs])
        doubt += self.correction.doubt if figure.adjusted else 0.0
        usual, launch_margin = _estimate(pairs, scale, noise, doubt, ALPHA)
        change = scale.change_of(usual, figure.tolerance, len(pairs))
        sure_alpha = _SURE_ALPHA if pairs[0].run != pairs[-1].run else _SURE_ALPHA_OF_ONE
        may_be_luck = (
            change.verdict == "regressed"
            and _estimate(pairs, scale, noise, doubt, sure_alpha)[0].high >= 0
        )
        return replace(change, launch_margin=launch_margin, may_be_luck=may_be_luck)

    def _pair(self, turn: PairedRounds, figure: Figure) -> Pair | None:
        before, now = (figure.samples(side, self.correction) for side in (turn.before, turn.now))
        if not before or not now:
            return None
        return Pair(mean(before), mean(now), sum(sample.weight for sample in now), turn.run)

    def _pairs_of_runs(self, metric: str) -> list[Pair]:
        """Returns one pair a run for what is recorded outside any round, such as a start."""
        before, now = (
            [fmean(run.samples[metric]) for run in side.runs if run.samples.get(metric)]
            for side in (self._before, self._now)
        )
        return [Pair(*both, 1.0, run) for run, both in enumerate(zip(before, now, strict=False))]


def _estimate(
    pairs: Sequence[Pair], scale: Scale, noise: Noise, doubt: float, alpha: float
) -> tuple[Estimate, float]:
    """Returns the estimate, and the part of its margin that is the launches'."""
    # A lone hiccup would hide a drop: the other side's by its size, and ours by its spread.
    pairs = _without_lone_hiccup(pairs, scale, of_ours=False)
    kept = _without_lone_hiccup(pairs, scale, of_ours=True)
    value, lasting = _difference(pairs, scale), _difference(kept, scale)
    below = _margins(pairs, scale, noise, alpha)
    above = below if kept is pairs else _margins(kept, scale, noise, alpha)
    low, high = value - math.hypot(*below) - doubt, lasting + math.hypot(*above) + doubt
    return Estimate(value, low, high, lasting), above[1]


def _totals(pairs: Sequence[Pair]) -> tuple[float, float, float]:
    before = math.fsum(pair.before * pair.weight for pair in pairs)
    now = math.fsum(pair.now * pair.weight for pair in pairs)
    return before, now, math.fsum(pair.weight for pair in pairs)


def _difference(pairs: Sequence[Pair], scale: Scale) -> float:
    before, now, weight = _totals(pairs)
    return scale.score(now / weight) - scale.score(before / weight)


def _deviations(pairs: Sequence[Pair], scale: Scale) -> list[float]:
    """Returns each pair's deviation, by how far the change moves without it (the jackknife)."""
    if len(pairs) == 1:
        return [0.0]
    before, now, weight = _totals(pairs)
    without = []
    for pair in pairs:
        old, new = before - pair.before * pair.weight, now - pair.now * pair.weight
        if scale.unit is None:  # Rounding must not take what is left of a total to zero.
            old, new = max(old, before * 1e-12), max(new, now * 1e-12)
        rest = weight - pair.weight
        without.append(scale.score(new / rest) - scale.score(old / rest))
    centre = fmean(without)
    return [(len(pairs) - 1) * (centre - value) for value in without]


def _pair_variance(deviations: Sequence[float], longest_window: int) -> tuple[float, float]:
    """Returns what one pair adds to the variance of a sum of pairs, and the degrees of freedom.

    What a stream's cut gives to one round it takes from the next, so neighbouring pairs cancel in
    part. Sums over a sliding window see that (the method of overlapping batch means). Without it,
    a stream's interval would be too wide to show a small drop.
    """
    count = len(deviations)
    size = min(longest_window, 1 + count // _PAIRS_A_STEP)
    if count == 1:
        return 0.0, 0
    squares = fmean(sum(deviations[at : at + size]) ** 2 for at in range(count - size + 1))
    freedom = count - 1 if size == 1 else 1.5 * (count / size - 1)
    return squares / size * count / (count - size), freedom


def _margins(
    pairs: Sequence[Pair], scale: Scale, noise: Noise, alpha: float
) -> tuple[float, float]:
    """Returns the margin for the pairs, and that for the launches."""
    by_run = defaultdict(list)
    for pair in pairs:
        by_run[pair.run].append(pair)
    runs = list(by_run.values())
    seen, freedom = _pair_variance(_deviations(pairs, scale), noise.longest_window)
    # The prior only widens the spread, or noisy pairs could pass a drop as `ok`.
    of_a_pair = max(pooled_variance(seen * freedom, freedom), seen)
    # The pairs' noise is not counted again between launches, or it would hide new stalls. Only
    # that within a launch is taken off, or the interval would miss the truth too often.
    within = [
        _pair_variance(_deviations(run, scale), noise.longest_window)[0] for run in runs if run[1:]
    ] or [of_a_pair]
    explained = fmean(within) * fmean(1 / len(run) for run in runs)
    changes, looks = [_difference(run, scale) for run in runs], max(1.0, len(pairs) / 2)
    return (
        sampling_margin(of_a_pair / len(pairs), freedom, alpha / looks),
        noise.launch_margin(changes, explained, alpha / len(runs)),
    )


def _without_lone_hiccup(pairs: Sequence[Pair], scale: Scale, *, of_ours: bool) -> Sequence[Pair]:
    if scale.unit is not None:
        return pairs
    sign = -1 if of_ours else 1
    gains = [scale.score(pair.now) - scale.score(pair.before) for pair in pairs]
    places = stalls.places([math.exp(sign * gain) for gain in gains])
    return [*pairs[: places[0]], *pairs[places[0] + 1 :]] if len(places) == 1 else pairs
