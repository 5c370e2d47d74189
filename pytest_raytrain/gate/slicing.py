"""The rounds that two sides took in turn, and whether slices tell the truth about them.

A suspended side's sleeps and requests go on, so slices hide about half of its waiting. The cores
that a side keeps busy show waiting better than its rate does: they hardly follow the machine.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean, variance
from typing import NamedTuple

from pytest_raytrain.model.figures import lasted_s, rate
from pytest_raytrain.model.measurement import Measurement, Round
from pytest_raytrain.model.readings import cores_wanted, cpu_share, is_disturbed, readings_of

# Work that computes for less of its time runs in whole rounds, or slices would hide its waits.
_CPU_BOUND = 0.8
# Shorter rounds take turns as often as slices would, so slices would only add their cost.
_LEAST_ROUND_S = 0.2
# One side waits more than the other if its busy cores differ by this much, in log units, and that
# explains this part of the difference in rate. Slower computing also idles the stages after it, and
# without the second bound it would lose its slices.
_IDLER, _EXPLAINS = 0.02, 0.4
# One pair's cores, and its rate in whole rounds, vary by at least this much, and a difference must
# exceed two standard errors. Otherwise mere noise would discredit the slices.
_CORES_SPREAD, _RATE_SPREAD = 0.02, 0.1
_ERRORS = 2
# Fewer sliced pairs may contradict the whole ones by chance, which would end the slicing for good.
_LEAST_SLICED = 3
# After this many sliced pairs one runs whole, or a wait that slices hide would never show.
_SLICED_A_WHOLE = 8


class PairedRounds(NamedTuple):
    before: Sequence[Round]
    now: Sequence[Round]
    sliced: bool
    run: int


def paired_rounds(before: Measurement, now: Measurement) -> list[PairedRounds]:
    """Pairs the rounds that had a partner. Where none had one, whole runs are the pairs."""
    theirs: dict[int | None, list[Round]] = defaultdict(list)
    ours: dict[int | None, list[Round]] = defaultdict(list)
    runs: dict[int | None, int] = {}
    for run in before.runs:
        for round_ in run.rounds:
            theirs[round_.pair].append(round_)
    for number, run in enumerate(now.runs):
        for round_ in run.rounds:
            ours[round_.pair].append(round_)
            runs.setdefault(round_.pair, number)
    return [
        PairedRounds(theirs[pair], rounds, sliced=bool(rounds[0].sliced), run=runs[pair])
        for pair, rounds in ours.items()
        if pair is not None and pair in theirs
    ] or [
        PairedRounds(old.rounds, new.rounds, sliced=bool(new.rounds[0].sliced), run=number)
        for number, (old, new) in enumerate(zip(before.runs, now.runs, strict=False))
    ]


def deciding(pairs: Sequence[PairedRounds]) -> list[PairedRounds]:
    """Returns the sliced pairs, which are much the steadier, wherever they can be trusted."""
    whole = [pair for pair in pairs if not pair.sliced]
    sliced = [pair for pair in pairs if pair.sliced]
    return sliced if sliced and (not whole or suits(pairs)) else whole


def is_due(pairs: Sequence[PairedRounds]) -> bool:
    """Returns whether the next pair runs in slices."""
    sliced = sum(pair.sliced for pair in pairs)
    evidence = pairs if sliced >= _LEAST_SLICED else [pair for pair in pairs if not pair.sliced]
    return suits(evidence) and sliced <= _SLICED_A_WHOLE * (len(pairs) - sliced)


def suits(pairs: Sequence[PairedRounds]) -> bool:
    """Returns whether both sides compute throughout, which only whole rounds can show."""
    read = [pair for pair in pairs if readings_of(pair.before) and readings_of(pair.now)]
    whole = [pair for pair in read if not pair.sliced]
    sliced = [pair for pair in read if pair.sliced]
    if not whole or max(sum(map(lasted_s, pair.before)) for pair in whole) < _LEAST_ROUND_S:
        return False
    theirs = [reading for pair in whole for reading in readings_of(pair.before)]
    ours = [reading for pair in whole for reading in readings_of(pair.now)]
    if any(fmean(map(cpu_share, side)) < _CPU_BOUND for side in (theirs, ours)):
        return False
    return not (sliced and (_one_waits_more(sliced) or _contradict(whole, sliced)))


def _idler(pair: PairedRounds) -> float:
    """Returns how many fewer cores our side wanted than the other, in log units."""
    old, new = (fmean(map(cores_wanted, readings_of(side))) for side in (pair.before, pair.now))
    return math.log((old + 0.01) / (new + 0.01))


def _slower(pair: PairedRounds) -> float:
    return math.log(rate(pair.before) / rate(pair.now))


def _mean_and_error(values: Sequence[float], least_spread: float) -> tuple[float, float]:
    spread = max(least_spread**2, variance(values) if len(values) > 1 else 0.0)
    return fmean(values), _ERRORS * math.sqrt(spread / len(values))


def _one_waits_more(sliced: Sequence[PairedRounds]) -> bool:
    idler, error = _mean_and_error(list(map(_idler, sliced)), _CORES_SPREAD)
    slower = fmean(map(_slower, sliced))
    return abs(idler) > max(_IDLER + error, _EXPLAINS * abs(slower)) and idler * slower > 0


def _contradict(whole: Sequence[PairedRounds], sliced: Sequence[PairedRounds]) -> bool:
    """Returns whether whole rounds and slices disagree, as when each wait meets a suspension."""
    calm = [pair for pair in whole if not any(map(is_disturbed, (*pair.before, *pair.now)))]
    for read, pairs, spread in [(_idler, whole, 2 * _CORES_SPREAD), (_slower, calm, _RATE_SPREAD)]:
        if pairs:
            in_whole, error = _mean_and_error(list(map(read, pairs)), spread)
            in_slices, other_error = _mean_and_error(list(map(read, sliced)), _CORES_SPREAD)
            if abs(in_whole - in_slices) > _IDLER + math.hypot(error, other_error):
                return True
    return False
