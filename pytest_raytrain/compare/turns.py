"""Two live sides measure one test. In each pair of turns, both get equally far."""

import math
import random
from collections.abc import Mapping, Sequence
from functools import partial
from statistics import median

from pytest_raytrain.compare.pace import Pace
from pytest_raytrain.compare.paired_test import PairedTest
from pytest_raytrain.compare.protocol import Turn
from pytest_raytrain.compare.side import Side
from pytest_raytrain.gate import slicing
from pytest_raytrain.model.figures import all_rounds, lasted_s, rate
from pytest_raytrain.model.findings import Conflict
from pytest_raytrain.model.measurement import BENCHMARK, CALL, CONTINUOUS, FIT
from pytest_raytrain.model.rules import MIN_ROUNDS
from pytest_raytrain.process.clock import monotonic

# The shorter a slice, the more alike the machine is for both sides. But each process takes a moment
# to wake, which is to stay a small part of it.
_LEAST_SLICE_S, _SLICE_S_PER_PROCESS = 0.02, 0.003
_MOST_SLICE_RATIO = 2
# A turn of a stream has several rounds, unless they are long. Where a round is cut is a little
# arbitrary, and a suspension hides the wait that it falls into. Both even out over several.
_ROUNDS_PER_TURN, _LONG_ROUND_S = 2, 2.0
# In a fit whose rounds are short, a turn is to last this long.
_SLICED_TURN_S, _WHOLE_TURN_S = 1.0, 2.0
# On a GPU that is this full, torch's allocator and cuDNN slow down to save memory.
_FULL_GPU = 0.9
# A test may seed the usual generator.
_RANDOM = random.Random()

_Goals = Mapping[Side, float]
"""Each side runs until it has taken this many rounds, or until it waits by itself."""


class Turns:
    def __init__(self, sides: Sequence[Side], test: PairedTest, pace: Pace) -> None:
        """The other side comes first, and both are ready to measure."""
        self._sides, self._test, self._pace = sides, test, pace
        self._theirs, self._ours = sides
        assert self._ours.ready
        self._repeats = self._ours.ready.repeats
        # Work that is repeated whole takes its turns as calls do, whatever its kind.
        self._kind = CALL if self._repeats else self._ours.ready.kind

    def take(self) -> None:
        """Takes pairs until the launch has enough, or until a side can give no more."""
        if self._kind in CONTINUOUS:
            # Each start ends at its own moment, so the round that follows is no part of a pair.
            warm_up = Turn(pair=None, sliced=self._may_slice(), begins=True)
            self._take_pair(warm_up, dict.fromkeys(self._sides, 1))
        while all(side.can_measure for side in self._sides) and not self._has_enough():
            if self._kind == FIT:
                self._take_fit()
            elif self._kind in CONTINUOUS:
                self._take_stream_pair()
            else:
                self._take_pair(self._next_turn(begins=True), dict.fromkeys(self._sides, math.inf))

    def _has_enough(self) -> bool:
        if (evidence := self._test.evidence(self._sides)) is None:
            return False
        self._pace.show(evidence.comparison.throughput)
        is_under_way = all(side.measurement for side in self._sides)
        return is_under_way and evidence.ends_the_launch(in_a_hurry=self._pace.share_is_spent)

    def _take_stream_pair(self) -> None:
        assert self._theirs.measurement
        usual_s = median(round_.seconds for round_ in all_rounds(self._theirs.measurement))
        rounds = 1 if usual_s >= _LONG_ROUND_S else _ROUNDS_PER_TURN
        goals = {side: _round_count(side) + rounds for side in self._sides}
        self._take_pair(self._next_turn(begins=False), goals, flowing=True)

    def _take_fit(self) -> None:
        """Runs one fit on each side, in many pairs of turns."""
        # A start is mostly computing, and in one turn would keep the other side suspended for long.
        sliced = self._slices_are_due() if self._pairs() else self._may_slice()
        turn = Turn(pair=next(self._test.pair_numbers), sliced=sliced, begins=True)
        goal, rounds, fit_so_far = 1, 1, {}
        pairs_of_fit: list[slicing.PairedRounds] = []
        while True:
            goals = dict.fromkeys(self._sides, goal)
            self._take_pair(turn, goals, flowing=not turn.sliced and rounds > 1)
            if not any(side.is_running for side in self._sides):
                return
            for side in self._sides:
                if side.rounds and side.rounds.fitting:
                    fit_so_far[side] = side.rounds.fitting
            if len(fit_so_far) == len(self._sides):
                theirs, ours = fit_so_far[self._theirs], fit_so_far[self._ours]
                pairs_of_fit = slicing.paired_rounds(theirs, ours)
            turn = self._next_turn(begins=False, pairs_of_fit=pairs_of_fit)
            if pairs_of_fit:
                rounds_per_s = rate(pairs_of_fit[-1].now)
                if turn.sliced or pairs_of_fit[-1].sliced:
                    rounds = max(1, round(_SLICED_TURN_S * rounds_per_s))
                else:
                    rounds = max(_ROUNDS_PER_TURN, round(_WHOLE_TURN_S * rounds_per_s))
            # Both go to the same round, since a fit's rounds may differ by their place.
            goal = max(map(_round_count, self._sides)) + rounds

    def _pairs(self) -> list[slicing.PairedRounds]:
        evidence = self._test.evidence(self._sides)
        return slicing.paired_rounds(evidence.before, evidence.now) if evidence else []

    def _may_slice(self) -> bool:
        # A suspension stops neither what is queued on a GPU, nor a pedantic benchmark's timer.
        if self._repeats or any(side.holds_gpu for side in self._sides):
            return False
        # Most metrics that are worth gating are waits, of which slices hide a part.
        rules = self._test.rules
        return self._ours.process.suspends and not rules.metrics and rules.max_rounds >= MIN_ROUNDS

    def _slices_are_due(self, pairs_of_fit: Sequence[slicing.PairedRounds] = ()) -> bool:
        # A plain benchmark's first turn is pytest-benchmark's own, which knows of no suspension.
        if self._kind == BENCHMARK and not self._theirs.measurement:
            return False
        return self._may_slice() and slicing.is_due([*self._pairs(), *pairs_of_fit])

    def _next_turn(
        self, *, begins: bool, pairs_of_fit: Sequence[slicing.PairedRounds] = ()
    ) -> Turn:
        sliced = self._slices_are_due(pairs_of_fit)
        return Turn(pair=next(self._test.pair_numbers), sliced=sliced, begins=begins)

    def _take_pair(self, turn: Turn, goals: _Goals, *, flowing: bool = False) -> None:
        """Work that is `flowing` has no pause between rounds, and runs a little past its goal."""
        goals = {side: goals[side] for side in _RANDOM.sample(self._sides, len(self._sides))}
        if turn.sliced:
            for side in self._sides:
                _announce(turn, side)
            if turn.pair is None:
                # No verdict rests on the time of this warm-up, so it is spared the slices.
                for side in self._sides:
                    side.run_until(side.has_answered)
            _run_in_slices(goals, flowing=flowing)
        else:
            _run_one_after_the_other(turn, goals, flowing=flowing)
        for side in self._sides:
            if side.holds_gpu and side.process.gpu_fullness() > _FULL_GPU:
                raise Conflict("gpu")
            # Whatever feeds a suspended side goes on, and its backlog would pass for speed.
            if side.process.suspends and (peer := side.process.outside_peer()):
                raise Conflict("fed", side.name, peer)


def _announce(turn: Turn, side: Side) -> None:
    if turn.begins:
        side.call(turn)
    elif side.is_running:
        side.process.send(turn)


def _round_count(side: Side) -> int:
    return side.rounds.count if side.rounds else 0


def _has_reached(side: Side, goal: float) -> bool:
    return not side.is_running or _round_count(side) >= goal


def _run_in_slices(goals: _Goals, *, flowing: bool) -> None:
    """A side that has reached its goal waits for the other, unless the work is `flowing`."""
    ratios = {} if flowing else _slice_ratios(list(goals))
    while pending := {side: goal for side, goal in goals.items() if not _has_reached(side, goal)}:
        processes = max(side.process.process_count for side in goals)
        # Slices vary in length, so that no rhythm of the work can fall in with them.
        slice_s = max(_LEAST_SLICE_S, _SLICE_S_PER_PROCESS * processes) * _RANDOM.uniform(1, 2)
        if flowing and all(side.is_running for side in goals):
            pending = dict.fromkeys(goals, math.inf)
        for side, goal in pending.items():
            seconds = slice_s * ratios.get(side, 1.0) if len(pending) > 1 else math.inf
            with side.process.running():
                side.listen(partial(_has_reached, side, goal), seconds)


def _slice_ratios(sides: Sequence[Side]) -> dict[Side, float]:
    """The side whose rounds last longer gets longer slices, so that both end at the same time."""
    last_round_s = {
        side: lasted_s(all_rounds(side.measurement)[-1]) for side in sides if side.measurement
    }
    return {
        side: min(_MOST_SLICE_RATIO, seconds / min(last_round_s.values()))
        for side, seconds in last_round_s.items()
    }


def _run_one_after_the_other(turn: Turn, goals: _Goals, *, flowing: bool) -> None:
    for side, goal in goals.items():
        # On an attached cluster no side is suspended, so one that was told sooner would begin then.
        _announce(turn, side)
        began, rounds = monotonic(), max(1, goal - _round_count(side))
        with side.process.running():
            side.listen(partial(_has_reached, side, goal))
            if flowing:  # A suspension at a round's start would always hide the same wait.
                round_s = (monotonic() - began) / rounds
                side.listen(partial(_has_reached, side, math.inf), _RANDOM.uniform(0, round_s / 2))
