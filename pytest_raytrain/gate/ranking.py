"""Ranks from paired comparisons, and when such a comparison has enough pairs."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

from pytest_raytrain.gate.change import Change, Figure
from pytest_raytrain.gate.comparison import Comparison
from pytest_raytrain.gate.paired import PairedCheck
from pytest_raytrain.gate.settling import MOST_RUNS, Evidence

# A case that is this many margins from the leader gets no further turn. With one margin, the first
# look that set it apart would be final, however narrowly it did.
_CLEAR_MARGINS = 2


class Standing(NamedTuple):
    """A case's rate against that of a case which all are compared with, in log units."""

    change: float = 0.0
    margin: float = 0.0

    @classmethod
    def of(cls, paired: Change) -> "Standing":
        assert paired.change is not None
        assert paired.interval
        fractions = (paired.change, *paired.interval)
        change, low, high = (math.log(max(1e-30, 1 + fraction)) for fraction in fractions)
        return cls(change, max(change - low, high - change))

    def against(self, other: "Standing") -> "Standing":
        if other is self:
            return Standing()
        return Standing(self.change - other.change, math.hypot(self.margin, other.margin))

    def differs_from(self, other: "Standing") -> bool:
        between = self.against(other)
        return abs(between.change) > between.margin


def best_first(standings: Mapping[str, Standing]) -> list[str]:
    return sorted(standings, key=lambda name: -standings[name].change)


def ranks(standings: Mapping[str, Standing]) -> dict[str, int]:
    """Gives each case the rank of the first case above it, unless it can be told from that."""
    rank_of: dict[str, int] = {}
    head = ""
    for place, name in enumerate(best_first(standings), 1):
        if not rank_of or standings[name].differs_from(standings[head]):
            head, rank_of[name] = name, place
        rank_of[name] = rank_of[head]
    return rank_of


class RankingEvidence(Evidence):
    """The rounds of two cases, which do other work by design and of which either may win."""

    @cached_property
    def comparison(self) -> Comparison:
        check = PairedCheck(self.before, self.now)
        change = check.change(Figure(self.rules.tolerance))
        return Comparison(change, sliced=check.sliced, latest_pairs=check.latest_pairs)

    @property
    def is_settled(self) -> bool:
        change, margin = Standing.of(self.comparison.throughput)
        is_alike = abs(change) + margin <= self.rules.tolerance / 2
        return self.has_minimum_pairs and (is_alike or abs(change) >= _CLEAR_MARGINS * margin)

    def ends_the_launch(self, *, in_a_hurry: bool) -> bool:
        if not self._launch_has_minimum_pairs:
            return self._launch_is_spent
        is_done = self.is_settled or self.comparison.throughput.needs_a_launch
        return in_a_hurry or self._launch_is_spent or is_done

    def launches_are_spent(self, count: int) -> bool:
        return count >= (MOST_RUNS if self.rules.whole_runs else 1)
