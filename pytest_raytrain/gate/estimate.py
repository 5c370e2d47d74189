"""The difference between two sets of runs, and how sure it is."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from statistics import fmean, variance

from scipy import special

from pytest_raytrain.gate import stalls
from pytest_raytrain.gate.model import Better

# The chance that the truth lies beyond one given end of an interval.
ALPHA = 0.05
# A prior tops a run's own spread up to this many degrees of freedom, and by at least one.
LEAST_FREEDOM = 5
PRIOR_ROUND_SPREAD = 0.03
# The calibrated spread between runs counts as this many observed degrees of freedom.
PRIOR_RUNS = 3


@dataclass(frozen=True)
class Level:
    """One run's mean, and how its rounds vary."""

    mean: float
    spread: float
    """The variance of one round."""
    count: int
    """Of the rounds in the mean."""
    freedom: int

    @property
    def variance(self) -> float:
        """Of the mean."""
        return self.spread / self.count


@dataclass(frozen=True)
class Errors:
    """The parts of one side of an interval."""

    runs: float
    """From the variation between runs, which no number of rounds reduces."""
    before: float
    now: float
    """From the variation between each side's rounds."""

    @property
    def total(self) -> float:
        return math.hypot(self.runs, self.before, self.now)


@dataclass(frozen=True)
class Estimate:
    """Now against before. Negative is worse."""

    value: float
    lasting: float
    """Without what may have been bad luck on the new side."""
    below: Errors
    above: Errors
    """These come from the baseline alone, so the new code's own spread cannot excuse it."""
    doubt: float = 0.0
    doubt_above: float = 0.0
    """Besides that."""
    at_most: float = math.inf
    """An upper end for which there is other evidence."""

    @property
    def low(self) -> float:
        return self.value - self.below.total - self.doubt

    @property
    def high(self) -> float:
        margin = self.above.total + self.doubt + self.doubt_above
        return min(self.lasting + margin, max(self.lasting, self.at_most))

    def at_the_end(self, done: float) -> Iterator["Estimate"]:
        """The worst and the best that it may plausibly become, when that part is done so far."""
        below, above = (
            replace(one, now=one.now * math.sqrt(done)) for one in (self.below, self.above)
        )
        reach = self.below.now * math.sqrt(1 - done)
        for move in (-reach, reach):
            value, lasting = self.value + move, self.lasting + move
            yield replace(self, value=value, lasting=lasting, below=below, above=above)


def level(
    values: Sequence[float],
    weights: Sequence[float],
    *,
    relative: bool,
    compared: Sequence[bool] | None = None,
) -> Level:
    """The weighted mean of a run's `compared` samples; its logarithm if `relative`."""
    pairs = list(zip(values, weights, strict=True))
    chosen = list(compress(pairs, compared)) if compared else pairs
    # Stalls that come like clockwork are no noise: each varies only around the other stalls.
    stalled = set(stalls.places(values)) if stalls.period(values) else set()
    groups = [
        [pair for place, pair in enumerate(pairs) if (place in stalled) == kind]
        for kind in (False, True)
    ]
    squares, unit = 0.0, fmean(weights)
    for group in filter(None, groups):
        centre = _mean(group)
        squares += sum((weight / unit * (value - centre)) ** 2 for value, weight in group)
    freedom = max(len(values), LEAST_FREEDOM)
    borrowed = freedom - (len(values) - 1)
    usual, mean = _mean(pairs), _mean(chosen)
    spread = (squares + borrowed * (PRIOR_ROUND_SPREAD * usual) ** 2) / freedom
    if relative:
        return Level(math.log(mean), spread / usual**2, len(chosen), freedom)
    return Level(mean, spread, len(chosen), freedom)


def _mean(pairs: Sequence[tuple[float, float]]) -> float:
    return fmean([value for value, _ in pairs], [weight for _, weight in pairs])


def estimate(
    before: Sequence[Level],
    now: Sequence[Level],
    lasting: Sequence[Level],
    floors: Sequence[float],
    looks: int,
    better: Better,
) -> Estimate:
    """`floors` are the spread between runs, below and above, until the runs show their own."""
    below, above = floors
    sign, usual = 1 if better == "higher" else -1, fmean(run.mean for run in before)
    losses = [sign * (usual - run.mean) for run in lasting]
    # Only the new side's rounds are looked at again and again. Each look shares most of its
    # rounds with the last, so the chance of one bad look grows with the log of their number.
    alpha = ALPHA / (1 + math.log(looks))
    runs, before_error = math.sqrt(1 / len(before) + 1 / len(now)), _round_error(before, ALPHA)
    # What the new runs would look like if they varied as the baseline's do.
    spread, freedom = fmean(run.spread for run in before), sum(run.freedom for run in before)
    expected = [Level(usual, spread, run.count, -(-freedom // len(now))) for run in now]
    return Estimate(
        value=sign * (fmean(run.mean for run in now) - usual),
        lasting=-fmean(stalls.without_longest(losses)),
        below=Errors(runs * _run_error(before, now, below), before_error, _round_error(now, alpha)),
        above=Errors(
            runs * _run_error(before, [], above), before_error, _round_error(expected, alpha)
        ),
    )


def paired_estimate(
    ratios: Sequence[Level],
    lasting: Sequence[Level],
    calm: Sequence[Level],
    floor: float,
    looks: int,
    doubt: float,
) -> Estimate:
    """From how many times as long the new side took, in each run that the two sides shared.

    The upper end has the spread of the `calm` rounds, so that new stalls cannot excuse themselves.
    """
    alpha = ALPHA / (1 + math.log(looks))
    runs = _run_error(ratios, [], floor) / math.sqrt(len(ratios))
    return Estimate(
        value=-fmean(run.mean for run in ratios),
        lasting=-fmean(run.mean for run in lasting),
        below=Errors(runs, 0.0, _round_error(ratios, alpha)),
        above=Errors(runs, 0.0, _round_error(calm, alpha)),
        doubt=doubt,
    )


def _run_error(before: Sequence[Level], now: Sequence[Level], floor: float) -> float:
    """The half-width for one run."""
    squares, freedom, expected = 0.0, 0, 0.0
    for side in (before, now):
        if (count := len(side) - 1) > 0:
            squares += count * variance(run.mean for run in side)
            expected += count * fmean(run.variance for run in side)
            freedom += count
    excess = max(0.0, squares - expected)
    if freedom and squares > (floor**2 + expected / freedom) * special.chdtri(freedom, ALPHA / 2):
        # These runs vary more than the floor can explain, so it is not true of this test.
        return float(special.stdtrit(freedom, 1 - ALPHA)) * math.sqrt(excess / freedom)
    pooled = (PRIOR_RUNS * floor**2 + excess) / (PRIOR_RUNS + freedom)
    return float(special.ndtri(1 - ALPHA)) * math.sqrt(pooled)


def _round_error(side: Sequence[Level], alpha: float) -> float:
    quantile = float(special.stdtrit(sum(run.freedom for run in side), 1 - alpha))
    return quantile * math.sqrt(sum(run.variance for run in side)) / len(side)
