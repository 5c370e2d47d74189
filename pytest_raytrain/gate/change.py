"""One figure on two sides: its change, the confidence interval around that, and its verdict."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, variance
from typing import NamedTuple

from scipy import special

from pytest_raytrain.model.measurement import Better, Verdict

# The chance that the truth lies beyond one given end of an interval.
ALPHA = 0.05
# A few samples may agree by chance, so each spread is pooled with two samples that vary by 3%.
_PRIOR_SPREAD, _PRIOR_SAMPLES = 0.03, 2
# An assumed spread between runs counts as this many observed runs.
_PRIOR_RUNS = 3


@dataclass(frozen=True)
class Change:
    """One figure against its baseline, in fractions of the baseline. Negative is worse."""

    verdict: Verdict
    tolerance: float
    change: float | None = None
    interval: tuple[float, float] | None = None
    samples: int = 0
    """How many pairs, or how many of the new rounds, it rests on."""
    halved: float | None = None
    """The change as measured, where it is `regressed` only because the throughput halved."""
    only_adjusted: bool = False
    """Whether it is `regressed` only after the correction for a faster machine."""
    mostly_the_machine: bool = False
    """Whether the correction for the machine is larger than the change that it leaves."""
    launch_margin: float | None = None
    """Side by side, the part of the interval's half-width that only further launches narrow.
    It is in log units, and joins the rest as a root of summed squares."""
    lasting: float | None = None
    """The change without a lone hiccup of the new side, which is what can fail a test."""
    may_be_luck: bool = False
    """Side by side, whether it is `regressed` on evidence that a large suite meets by chance."""

    @property
    def beyond_tolerance(self) -> bool:
        return (self.change or 0) < -self.tolerance

    @property
    def needs_a_launch(self) -> bool:
        """Whether a further launch would narrow its interval more than further pairs."""
        if self.interval is None or self.launch_margin is None:
            return False
        half_width = (self.interval[1] - self.interval[0]) / 2
        return half_width < math.sqrt(2) * self.launch_margin

    @property
    def is_beyond_the_machine(self) -> bool:
        """For the same code, a change is the machine's if the probes explain most of it.

        So is a drop that only the correction shows, as work need not follow the probes.
        """
        is_explained = self.mostly_the_machine or self.only_adjusted
        has_moved = self.verdict in ("regressed", "improved")
        return self.verdict == "changed" or (has_moved and not is_explained)

    def is_clear(self, part: float) -> bool:
        """Whether it is `ok`, or its whole interval lies beyond that part of the tolerance."""
        if self.interval is None or self.verdict not in ("regressed", "improved"):
            return self.verdict != "inconclusive"
        return min(map(abs, self.interval)) > part * self.tolerance


class Estimate(NamedTuple):
    """A difference of scores, now less before."""

    value: float
    low: float
    high: float
    lasting: float
    """The value without a lone hiccup of the new side. The upper end goes by this."""


@dataclass(frozen=True)
class Scale:
    """Turns values into scores, of which higher is better and a difference is a relative change."""

    better: Better
    as_rate: bool
    """Whether the values are seconds a row, and the user reads rows a second."""
    unit: float | None
    """The baseline's size, for values that reach zero or below and so have no logarithm."""

    @classmethod
    def of(
        cls, before: Sequence[float], now: Sequence[float], better: Better, *, as_rate: bool
    ) -> "Scale":
        return cls(better, as_rate, None if min(*before, *now) > 0 else abs(fmean(before)))

    def score(self, value: float) -> float:
        # Anything is a vast change from zero.
        size = math.log(value) if self.unit is None else value / (self.unit or 1e-30)
        return size if self.better == "higher" else -size

    def judged(self, estimate: Estimate, tolerance: float, samples: int) -> Change:
        value, low, high, lasting = map(self._fraction, estimate)
        verdict: Verdict = "ok" if low >= -tolerance else "inconclusive"
        if lasting < -tolerance and high < 0:
            verdict = "regressed"
        elif value > tolerance and low > 0:
            verdict = "improved"
        if self.unit == 0:
            return Change(verdict, tolerance, samples=samples)
        return Change(verdict, tolerance, value, (low, high), samples, lasting=lasting)

    def _fraction(self, difference: float) -> float:
        if self.unit is not None:
            return difference
        difference = max(-200.0, min(200.0, difference))
        if self.as_rate or self.better == "higher":
            return math.expm1(difference)
        return -math.expm1(-difference)


def pooled_variance(squares: float, freedom: float) -> float:
    """The variance of one sample, from the sum of the samples' squared deviations."""
    return (squares + _PRIOR_SAMPLES * _PRIOR_SPREAD**2) / (freedom + _PRIOR_SAMPLES)


def sampling_margin(mean_variance: float, freedom: float, alpha: float = ALPHA) -> float:
    """Half the width of Student's interval, for a variance that `pooled_variance` gave."""
    return float(special.stdtrit(freedom + _PRIOR_SAMPLES, 1 - alpha)) * math.sqrt(mean_variance)


def run_margin(scores: Sequence[float], explained: float, assumed_spread: float) -> float:
    """Half the width of the interval for one run, which no number of rounds narrows.

    `explained` is the variance that the runs' scores would have from their rounds alone.
    """
    freedom = len(scores) - 1
    observed = max(0.0, variance(scores) - explained) if freedom else 0.0
    pooled = (_PRIOR_RUNS * assumed_spread**2 + freedom * observed) / (_PRIOR_RUNS + freedom)
    # Runs that vary more than was assumed are believed.
    return float(special.ndtri(1 - ALPHA)) * math.sqrt(max(pooled, observed))
