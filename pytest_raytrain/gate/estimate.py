"""The difference between two sets of runs, and how sure it is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, variance

from scipy import special

# The chance that the truth lies beyond one given end of an interval.
ALPHA = 0.05
# A prior tops a run's own spread up to this many degrees of freedom, and by at least one.
LEAST_FREEDOM = 5
PRIOR_ROUND_SPREAD = 0.03
# The calibrated spread between runs counts as this many observed degrees of freedom.
PRIOR_RUNS = 3


@dataclass(frozen=True)
class Level:
    """One run's mean, and the variance of that mean from its rounds alone."""

    mean: float
    variance: float
    freedom: int


@dataclass(frozen=True)
class Estimate:
    """Now minus before."""

    value: float
    run_error: float
    """Half-width from the variation between runs, which no number of rounds reduces."""
    before_error: float
    now_error: float
    """Half-widths from the variation between each side's rounds."""

    @property
    def error(self) -> float:
        return math.hypot(self.run_error, self.before_error, self.now_error)


def level(values: Sequence[float], weights: Sequence[float], *, relative: bool) -> Level:
    """The weighted mean of a run's samples; its logarithm if `relative`."""
    mean = fmean(values, weights)
    unit = fmean(weights)
    squares = sum((w / unit * (v - mean)) ** 2 for v, w in zip(values, weights, strict=True))
    freedom = max(len(values), LEAST_FREEDOM)
    borrowed = freedom - (len(values) - 1)
    spread = (squares + borrowed * (PRIOR_ROUND_SPREAD * mean) ** 2) / freedom / len(values)
    if relative:
        return Level(math.log(mean), spread / mean**2, freedom)
    return Level(mean, spread, freedom)


def estimate(before: Sequence[Level], now: Sequence[Level], floor: float, looks: int) -> Estimate:
    """`floor` is the spread between runs to assume until the runs show their own."""
    return Estimate(
        value=fmean(run.mean for run in now) - fmean(run.mean for run in before),
        run_error=_run_error(before, now, floor) * math.sqrt(1 / len(before) + 1 / len(now)),
        before_error=_round_error(before, ALPHA),
        # Only the new side's rounds are looked at again and again. Each look shares most of its
        # rounds with the last, so the chance of one bad look grows with the log of their number.
        now_error=_round_error(now, ALPHA / (1 + math.log(looks))),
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
