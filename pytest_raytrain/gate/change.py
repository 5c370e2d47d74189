"""One gated figure on two sides: its samples, its change, the confidence interval and a verdict."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from scipy import special

from pytest_raytrain.gate.machine import Correction
from pytest_raytrain.model.measurement import Better, Round, Verdict

# This is the chance that the truth lies beyond one given end of an interval.
ALPHA = 0.05
# Each spread is pooled with two samples that vary by 3%. Without them, a few samples that agree by
# chance would give an interval of no width.
_PRIOR_SPREAD, _PRIOR_SAMPLES = 0.03, 2


@dataclass(frozen=True)
class Change:
    """One figure against its baseline, in fractions of the baseline. Negative is worse."""

    verdict: Verdict
    tolerance: float
    change: float | None = None
    interval: tuple[float, float] | None = None
    samples: int = 0
    """The number of pairs, or of new rounds, that the change rests on."""
    lasting: float | None = None
    """The change without a lone hiccup of the new side, which is what can fail a test."""
    halved: float | None = None
    """The change as measured, where it is `regressed` only because the throughput halved."""
    may_be_the_machine: bool = False
    """Whether the machine and its other programs could give this change to the same code."""
    launch_margin: float | None = None
    """Side by side, the part of the interval's half-width that only further launches narrow.
    It is in log units, and joins the rest as a root of summed squares."""
    may_be_luck: bool = False
    """Side by side, whether it is `regressed` on evidence that a large suite meets by chance."""

    @property
    def beyond_tolerance(self) -> bool:
        return (self.change or 0) < -self.tolerance

    @property
    def needs_a_launch(self) -> bool:
        """Whether a further launch would narrow the interval more than further pairs."""
        if self.interval is None or self.launch_margin is None:
            return False
        half_width = (self.interval[1] - self.interval[0]) / 2
        return half_width < math.sqrt(2) * self.launch_margin

    @property
    def is_beyond_the_machine(self) -> bool:
        """Whether the change is news even if both sides ran the same code."""
        has_moved = self.verdict in ("regressed", "improved")
        return self.verdict == "changed" or (has_moved and not self.may_be_the_machine)

    def is_clear(self, part: float) -> bool:
        """Returns whether it is `ok`, or its interval lies beyond that part of the tolerance."""
        if self.interval is None or self.verdict not in ("regressed", "improved"):
            return self.verdict != "inconclusive"
        return min(map(abs, self.interval)) > part * self.tolerance


class Sample(NamedTuple):
    value: float
    weight: float = 1.0


def mean(samples: Sequence[Sample]) -> float:
    """Returns the weighted mean, which for seconds a row is total time over total rows."""
    return fmean([sample.value for sample in samples], [sample.weight for sample in samples])


class Estimate(NamedTuple):
    """The new side's score less the baseline's, with the ends of its confidence interval."""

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

    def score(self, value: float) -> float:
        # Anything is a vast change from zero.
        size = math.log(value) if self.unit is None else value / (self.unit or 1e-30)
        return size if self.better == "higher" else -size

    def change_of(self, estimate: Estimate, tolerance: float, samples: int) -> Change:
        """Returns the estimate in fractions of the baseline, with its verdict."""
        value, low, high, lasting = map(self._fraction, estimate)
        verdict: Verdict = "ok" if low >= -tolerance else "inconclusive"
        if lasting < -tolerance and high < 0:
            verdict = "regressed"
        elif value > tolerance and low > 0:
            verdict = "improved"
        if self.unit == 0:
            return Change(verdict, tolerance, samples=samples)
        return Change(
            verdict, tolerance, change=value, interval=(low, high), samples=samples, lasting=lasting
        )

    def _fraction(self, difference: float) -> float:
        if self.unit is not None:
            return difference
        difference = max(-200.0, min(200.0, difference))  # A wild interval would overflow.
        if self.as_rate or self.better == "higher":
            return math.expm1(difference)
        return -math.expm1(-difference)


@dataclass(frozen=True)
class Figure:
    """The rate or one metric, as it is gated."""

    tolerance: float
    metric: str | None = None
    """None stands for the rate, which is read as seconds a row."""
    better: Better = "lower"
    adjusted: bool = True
    """Whether the machine's speed is taken out of it."""

    def samples(self, rounds: Sequence[Round], correction: Correction) -> list[Sample]:
        samples = []
        for round_ in rounds:
            factor = math.exp(-correction.stretch(round_.machine)) if self.adjusted else 1.0
            if self.metric is None:
                samples.append(Sample(factor * round_.seconds / round_.rows, round_.rows))
            else:
                samples += [Sample(factor * value) for value in round_.samples.get(self.metric, ())]
        return samples

    def scale(self, before: Sequence[float], now: Sequence[float]) -> Scale:
        unit = None if min(*before, *now) > 0 else abs(fmean(before))
        return Scale(self.better, as_rate=self.metric is None, unit=unit)


def pooled_variance(squares: float, freedom: float) -> float:
    """Returns the variance of one sample, from the sum of the samples' squared deviations."""
    return (squares + _PRIOR_SAMPLES * _PRIOR_SPREAD**2) / (freedom + _PRIOR_SAMPLES)


def sampling_margin(mean_variance: float, freedom: float, alpha: float = ALPHA) -> float:
    """Returns half the width of Student's interval, for a variance that was pooled."""
    return float(special.stdtrit(freedom + _PRIOR_SAMPLES, 1 - alpha)) * math.sqrt(mean_variance)
