"""The rate or one metric of some rounds, as samples that either estimator can take."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from pytest_raytrain.gate.change import Scale
from pytest_raytrain.gate.machine import Correction
from pytest_raytrain.model.measurement import Better, Round


class Sample(NamedTuple):
    value: float
    weight: float = 1.0


def mean(samples: Sequence[Sample]) -> float:
    """For seconds a row, this is total time over total rows."""
    return fmean([sample.value for sample in samples], [sample.weight for sample in samples])


def values_of(samples: Sequence[Sample]) -> list[float]:
    return [sample.value for sample in samples]


def with_values(samples: Sequence[Sample], values: Sequence[float]) -> list[Sample]:
    return [Sample(value, sample.weight) for sample, value in zip(samples, values, strict=True)]


@dataclass(frozen=True)
class Figure:
    """One thing that is gated."""

    metric: str | None
    """None stands for the rate, which is read as seconds a row."""
    better: Better
    tolerance: float
    adjusted: bool
    """Whether the machine's speed is taken out of it."""

    def samples(self, rounds: Sequence[Round], correction: Correction) -> list[Sample]:
        found = []
        for round_ in rounds:
            factor = math.exp(-correction.stretch(round_.machine)) if self.adjusted else 1.0
            if self.metric is None:
                found.append(Sample(factor * round_.seconds / round_.rows, round_.rows))
            else:
                found += [Sample(factor * value) for value in round_.samples.get(self.metric, ())]
        return found

    def scale(self, before: Sequence[float], now: Sequence[float]) -> Scale:
        return Scale.of(before, now, self.better, as_rate=self.metric is None)
