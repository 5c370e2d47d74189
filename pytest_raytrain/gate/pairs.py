"""Two sides that took turns: their pairs of rounds, and the change that those show."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from pytest_raytrain.gate import noise, stalls
from pytest_raytrain.gate.estimate import Estimate, Level, level, paired_estimate
from pytest_raytrain.gate.figures import rate
from pytest_raytrain.gate.model import Reading, Round, Run

# The spread of the difference between two launches of the same code, which pairing leaves in.
_LAUNCH_SPREAD, _FIT_SPREAD = 0.015, 0.03
# Whole rounds are corrected for the machine as far as they are seen to follow it. Until then they
# are taken to follow it by this part, which counts as much as five pairs that it moved by 5%.
_FOLLOWS, _PRIOR_MOVEMENT = 0.7, 5 * 0.05**2
# The part of that correction which may be wrong.
_DOUBT = 0.3


@dataclass(frozen=True)
class Pair:
    before: Sequence[Round]
    now: Sequence[Round]
    sliced: bool

    @property
    def rows(self) -> int:
        return sum(one.rows for one in self.now)

    @property
    def seconds(self) -> float:
        """What the other side would have taken for our rows."""
        return self.rows / rate(self.before)

    @property
    def slowdown(self) -> float:
        """How many times as long our rows took."""
        return rate(self.before) / rate(self.now)

    @property
    def disturbed(self) -> bool:
        return any(noise.is_disturbed(one.but(pair=None)) for one in (*self.before, *self.now))

    @property
    def readings(self) -> tuple[list[Reading], list[Reading]] | None:
        """None unless both sides have some."""
        old, new = ([r.machine for r in side if r.machine] for side in (self.before, self.now))
        return (old, new) if old and new else None


def pairs_by_run(before: Sequence[Run], now: Sequence[Run]) -> list[list[Pair]]:
    """Empty unless the sides took turns. A round that had no partner is left out."""
    found = []
    for old, new in zip(before, now, strict=False):
        pairs = []
        for number in dict.fromkeys(one.pair for one in new.rounds if one.pair is not None):
            theirs, ours = ([r for r in run.rounds if r.pair == number] for run in (old, new))
            if theirs:
                pairs.append(Pair(theirs, ours, bool(ours[0].sliced)))
        found.append(pairs)
    return list(filter(None, found))


def deciding(runs: Sequence[Sequence[Pair]]) -> list[list[Pair]]:
    """The sliced ones if there are any, being much the steadier."""
    sliced = any(pair.sliced for run in runs for pair in run)
    return list(filter(None, ([one for one in run if one.sliced == sliced] for run in runs)))


def difference(runs: Sequence[Sequence[Pair]], looks: int, *, of_fits: bool) -> Estimate:
    """Of the log rate."""
    corrections = _corrections(runs)
    levels, lasting, calm = [], [], []
    for run, machine in zip(runs, corrections, strict=True):
        ratios = [one.slowdown * math.exp(-by) for one, by in zip(run, machine, strict=True)]
        weights = [one.seconds for one in run]
        # A hiccup of the other side would hide as much of a drop.
        if (place := stalls.lone([1 / one for one in ratios])) is not None:
            del ratios[place], weights[place]
            run = [*run[:place], *run[place + 1 :]]
        stalled = stalls.places(ratios)
        alone = stalls.without_longest(ratios) if len(stalled) == 1 else ratios
        if len(stalled) == 1 and len(ratios) - stalled[0] > stalls.RECURS_WITHIN:
            ratios = alone
        levels.append(level(ratios, weights, relative=True))
        lasting.append(level(alone, weights, relative=True))
        calm.append(_without_own_stalls(run, ratios, weights) or levels[-1])
    doubt = _DOUBT * abs(fmean(map(fmean, corrections)))
    spread = _FIT_SPREAD if of_fits else _LAUNCH_SPREAD
    return paired_estimate(levels, lasting, calm, spread, looks, doubt)


def _without_own_stalls(
    run: Sequence[Pair], ratios: Sequence[float], weights: Sequence[float]
) -> Level | None:
    """Stalls that recur with no neighbour near are part of the change, and no ground for doubt."""
    own = [place for place in stalls.places(ratios) if not run[place].disturbed]
    if len(own) < stalls.SHOW_A_PERIOD:
        return None
    rest = [place for place in range(len(run)) if place not in own]
    return level([ratios[at] for at in rest], [weights[at] for at in rest], relative=True)


def _corrections(runs: Sequence[Sequence[Pair]]) -> list[list[float]]:
    """For each pair, the log of how much the machine stretched our turn more than the other's."""
    readings = [pair.readings for run in runs for pair in run]
    old, new = ([one for both in readings if both for one in both[side]] for side in (0, 1))
    if runs[0][0].sliced or not old:
        return [[0.0] * len(run) for run in runs]
    slowdown = noise.round_adjustment(old, new).slowdown

    def moved(pair: Pair) -> float:
        if (both := pair.readings) is None:
            return 0.0
        return fmean(map(slowdown, both[1])) - fmean(map(slowdown, both[0]))

    moves = [list(map(moved, run)) for run in runs]
    agreed, movement = _FOLLOWS * _PRIOR_MOVEMENT, _PRIOR_MOVEMENT
    for run, own in zip(runs, moves, strict=True):
        centred = [one - fmean(own) for one in own]
        agreed += sum(by * math.log(one.slowdown) for by, one in zip(centred, run, strict=True))
        movement += sum(by**2 for by in centred)
    follows = min(1.0, max(0.0, agreed / movement))
    return [[follows * one for one in own] for own in moves]
