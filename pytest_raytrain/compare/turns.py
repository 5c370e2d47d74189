"""Two live sides measure one test. In each pair of turns, both get equally far."""

import math
import random
from collections.abc import Sequence
from functools import partial

from pytest_raytrain.compare.paired_test import PairedTest
from pytest_raytrain.compare.protocol import Ready, Turn
from pytest_raytrain.compare.side import NotTogetherError, Side
from pytest_raytrain.gate import slicing
from pytest_raytrain.model.figures import rate
from pytest_raytrain.model.findings import Apart
from pytest_raytrain.model.measurement import BENCHMARK, FIT, STREAM, UNDER_FAULTS
from pytest_raytrain.model.rules import MIN_ROUNDS
from pytest_raytrain.process.clock import monotonic

# The shorter a slice, the more alike the machine is for both sides. But each process takes a moment
# to wake, which is to stay a small part of it.
_LEAST_SLICE_S, _SLICE_S_A_PROCESS = 0.07, 0.003
# The rounds of a pair in a stream. Where a round is cut is a little arbitrary, which evens out over
# several. And a suspension hides the wait that it falls into, so a whole turn must hold many.
_SLICED_ROUNDS, _WHOLE_ROUNDS = 3, 2
# What a pair is to last on each side, in a fit whose rounds are short.
_SLICED_S, _WHOLE_S = 1.0, 2.0
# A test may seed the usual generator.
_CHANCE = random.Random()


class Turns:
    def __init__(self, sides: Sequence[Side], test: PairedTest, ours: Ready) -> None:
        """Both sides are ready to measure."""
        self._sides, self._test, self._kind = sides, test, ours.kind
        # pytest-benchmark's timer runs on in a suspension, and a fault's timing must stay its own.
        # Most metrics that are worth gating are waits, of which slices hide a part.
        self._sliceable = (
            ours.kind not in (BENCHMARK, UNDER_FAULTS)
            and not test.rules.metrics
            and test.rules.max_rounds >= MIN_ROUNDS
        )

    def take(self) -> None:
        """Until the launch has enough pairs, or a side can give no more."""
        if self._kind == STREAM:
            # Each start ends at its own moment, so the round that follows is no part of a pair.
            self._pair(Turn(pair=None, sliced=self._sliceable, begins=True), [1, 1])
        while all(map(_can_go_on, self._sides)) and not self._test.has_enough(self._sides):
            if self._kind == FIT:
                self._fit()
            elif self._kind == STREAM:
                turn = self._next_turn(begins=False)
                step = _SLICED_ROUNDS if turn.sliced else _WHOLE_ROUNDS
                goals = [_count(side) + step for side in self._sides]
                self._pair(turn, goals, flowing=True)
            else:
                self._pair(self._next_turn(begins=True), [math.inf] * 2)

    def _fit(self) -> None:
        # A start is mostly computing, and in one turn would keep the other side suspended for long.
        sliced = self._slices_are_due() if self._pairs() else self._sliceable
        turn = Turn(pair=self._test.next_pair(), sliced=sliced, begins=True)
        fitting = [side.rounds and side.rounds.fitting for side in self._sides]
        goal, step, running = 1, 1, list[slicing.PairedRounds]()
        while True:
            self._pair(turn, [goal, goal], flowing=not turn.sliced and step > 1)
            if not any(map(_is_running, self._sides)):
                return
            for number, side in enumerate(self._sides):
                fitting[number] = (side.rounds and side.rounds.fitting) or fitting[number]
            if fitting[0] and fitting[1]:
                running = slicing.paired_rounds(fitting[0], fitting[1])
            turn = self._next_turn(begins=False, running=running)
            if running:
                waits = not turn.sliced and not running[-1].sliced
                least, seconds = (_WHOLE_ROUNDS, _WHOLE_S) if waits else (1, _SLICED_S)
                step = max(least, round(seconds * rate(running[-1].now)))
            # Both go to the same round, since a fit's rounds may differ by their place.
            goal = max(map(_count, self._sides)) + step

    def _pairs(self) -> list[slicing.PairedRounds]:
        both = self._test.so_far(self._sides)
        return slicing.paired_rounds(*both) if both else []

    def _slices_are_due(self, running: Sequence[slicing.PairedRounds] = ()) -> bool:
        return self._sliceable and slicing.is_due([*self._pairs(), *running])

    def _next_turn(self, *, begins: bool, running: Sequence[slicing.PairedRounds] = ()) -> Turn:
        sliced = self._slices_are_due(running)
        return Turn(pair=self._test.next_pair(), sliced=sliced, begins=begins)

    def _pair(self, turn: Turn, counts: Sequence[float], *, flowing: bool = False) -> None:
        """Each side runs until it has that many rounds, or waits. A `flowing` one runs on a bit."""
        for side in self._sides:
            if turn.begins:
                side.call(turn)
            elif _is_running(side):
                side.channel.send(turn)
        goals = _CHANCE.sample(list(zip(self._sides, counts, strict=True)), 2)
        if turn.sliced:
            _in_slices(goals, evenly=flowing)
        else:
            _whole(goals, overshoot=flowing)
        for side in self._sides:
            if side.rounds and side.rounds.holds_gpu:
                raise NotTogetherError(Apart("gpu"))
            # Whatever feeds a suspended side goes on, and its backlog would pass for speed.
            if peer := side.channel.outside_peer():
                raise NotTogetherError(Apart("fed", side.name, peer))


def _count(side: Side) -> int:
    return side.rounds.count if side.rounds else 0


def _can_go_on(side: Side) -> bool:
    return side.in_test and not (side.rounds and side.rounds.state == "exhausted")


def _is_running(side: Side) -> bool:
    return side.last is None or (side.rounds is not None and side.rounds.state == "running")


def _has_reached(side: Side, count: float) -> bool:
    return not _is_running(side) or _count(side) >= count


def _in_slices(goals: Sequence[tuple[Side, float]], *, evenly: bool) -> None:
    """A side that has reached its goal waits for the other, unless they are to run `evenly`."""
    while pending := [(side, count) for side, count in goals if not _has_reached(side, count)]:
        processes = max(side.channel.processes for side, _ in goals)
        # They vary in length, so that no rhythm of the work can fall in with them.
        seconds = max(_LEAST_SLICE_S, _SLICE_S_A_PROCESS * processes) * _CHANCE.uniform(1, 2)
        if evenly and all(_is_running(side) for side, _ in goals):
            pending = [(side, math.inf) for side, _ in goals]
        for side, count in pending:
            with side.channel.running():
                side.listen(
                    partial(_has_reached, side, count), seconds if pending[1:] else math.inf
                )


def _whole(goals: Sequence[tuple[Side, float]], *, overshoot: bool) -> None:
    for side, count in goals:
        began = monotonic()
        with side.channel.running():
            side.listen(partial(_has_reached, side, count))
            if overshoot:  # Or each suspension would hide a wait with which a round begins.
                round_s = (monotonic() - began) / _WHOLE_ROUNDS
                side.listen(partial(_has_reached, side, math.inf), _CHANCE.uniform(0, round_s / 2))
