"""The difference between two sets of runs, and how sure it is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, variance

from scipy import special

# The chance that the truth lies beyond one given end of an interval.
ALPHA = 0.05
# A run that has few rounds borrows this many from a prior spread.
PRIOR_ROUNDS = 1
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
    freedom = len(values) - 1 + PRIOR_ROUNDS
    spread = (squares + PRIOR_ROUNDS * (PRIOR_ROUND_SPREAD * mean) ** 2) / freedom / len(values)
    if relative:
        return Level(math.log(mean), spread / mean**2, freedom)
    return Level(mean, spread, freedom)


def estimate(before: Sequence[Level], now: Sequence[Level], floor: float, looks: int) -> Estimate:
    """`floor` is the spread between runs to assume until the runs show their own."""
    squares, freedom = PRIOR_RUNS * floor**2, PRIOR_RUNS
    for side in (before, now):
        if len(side) > 1:
            excess = variance(run.mean for run in side) - fmean(run.variance for run in side)
            squares += max(excess, 0.0) * (len(side) - 1)
            freedom += len(side) - 1
    between = math.sqrt(squares / freedom * (1 / len(before) + 1 / len(now)))
    return Estimate(
        value=fmean(run.mean for run in now) - fmean(run.mean for run in before),
        run_error=float(special.ndtri(1 - ALPHA)) * between,
        before_error=_round_error(before, ALPHA),
        # Only the new side's rounds are looked at again and again. Each look shares most of its
        # rounds with the last, so the chance of one bad look grows with the log of their number.
        now_error=_round_error(now, ALPHA / (1 + math.log(looks))),
    )


def _round_error(side: Sequence[Level], alpha: float) -> float:
    quantile = float(special.stdtrit(sum(run.freedom for run in side), 1 - alpha))
    return quantile * math.sqrt(sum(run.variance for run in side)) / len(side)
