"""Two live sides measure one test. In each pair of turns, both get equally far."""

import math
import random
from collections.abc import Sequence
from functools import partial
from statistics import median

from pytest_raytrain.compare.pace import Pace
from pytest_raytrain.compare.paired_test import PairedTest
from pytest_raytrain.compare.protocol import Ready, Turn
from pytest_raytrain.compare.side import NotTogetherError, Side, run_together
from pytest_raytrain.gate import slicing
from pytest_raytrain.model.figures import all_rounds, lasted_s, rate
from pytest_raytrain.model.findings import Apart
from pytest_raytrain.model.measurement import BENCHMARK, CALL, CONTINUOUS, FIT
from pytest_raytrain.model.rules import MIN_ROUNDS
from pytest_raytrain.process.clock import monotonic

# The shorter a slice, the more alike the machine is for both sides. But each process takes a moment
# to wake, which is to stay a small part of it.
_LEAST_SLICE_S, _SLICE_S_A_PROCESS = 0.02, 0.003
_MOST_SHARE = 2
# The rounds of a pair in a stream. Where a round is cut is a little arbitrary, which evens out over
# several. And a suspension hides the wait that it falls into, so a whole turn must hold many.
_ROUNDS_A_PAIR = 2
# One round will do if it lasts this long.
_LONG_ROUND_S = 2.0
# What a pair is to last on each side, in a fit whose rounds are short.
_SLICED_S, _WHOLE_S = 1.0, 2.0
# On a GPU that is this full, torch's allocator and cuDNN slow down to save memory.
_FULL_GPU = 0.9
# A test may seed the usual generator.
_CHANCE = random.Random()


class Turns:
    def __init__(self, sides: Sequence[Side], test: PairedTest, ours: Ready, pace: Pace) -> None:
        """Both sides are ready to measure."""
        self._pace = pace
        self._sides, self._test, self._repeats = sides, test, ours.repeats
        # Work that is repeated whole takes its turns as calls do, whatever its kind.
        self._kind = CALL if ours.repeats else ours.kind

    @property
    def _sliceable(self) -> bool:
        # A suspension stops neither what is queued on a GPU, nor a pedantic benchmark's timer.
        if self._repeats or any(
            side.holds_gpu or not side.channel.suspends for side in self._sides
        ):
            return False
        # Most metrics that are worth gating are waits, of which slices hide a part.
        return not self._test.rules.metrics and self._test.rules.max_rounds >= MIN_ROUNDS

    def take(self) -> None:
        """Until the launch has enough pairs, or a side can give no more."""
        if self._kind in CONTINUOUS:
            # Each start ends at its own moment, so the round that follows is no part of a pair.
            self._pair(Turn(pair=None, sliced=self._sliceable, begins=True), [1, 1])
        while all(map(_can_go_on, self._sides)) and not self._has_enough():
            if self._kind == FIT:
                self._fit()
            elif self._kind in CONTINUOUS:
                turn = self._next_turn(begins=False)
                step = self._rounds_a_pair()
                goals = [_count(side) + step for side in self._sides]
                self._pair(turn, goals, flowing=True)
            else:
                self._pair(self._next_turn(begins=True), [math.inf] * 2)

    def _rounds_a_pair(self) -> int:
        so_far = self._sides[0].measurement
        assert so_far
        usual_s = median(round_.seconds for round_ in all_rounds(so_far))
        return 1 if usual_s >= _LONG_ROUND_S else _ROUNDS_A_PAIR

    def _has_enough(self) -> bool:
        if (evidence := self._test.evidence(self._sides)) is None:
            return False
        self._pace.show(evidence.comparison.throughput)
        is_under_way = all(side.measurement for side in self._sides)
        return is_under_way and evidence.ends_the_launch(in_a_hurry=self._pace.share_is_spent)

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
                least, seconds = (_ROUNDS_A_PAIR, _WHOLE_S) if waits else (1, _SLICED_S)
                step = max(least, round(seconds * rate(running[-1].now)))
            # Both go to the same round, since a fit's rounds may differ by their place.
            goal = max(map(_count, self._sides)) + step

    def _pairs(self) -> list[slicing.PairedRounds]:
        both = self._test.so_far(self._sides)
        return slicing.paired_rounds(*both) if both else []

    def _slices_are_due(self, running: Sequence[slicing.PairedRounds] = ()) -> bool:
        # A plain benchmark's first turn is pytest-benchmark's own, which knows of no suspension.
        if self._kind == BENCHMARK and not self._sides[0].measurement:
            return False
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
        if turn.sliced and turn.pair is None:
            # A warm-up leaves cores idle, and no verdict rests on the time of this one.
            run_together(self._sides, lambda side: side.last is not None)
        if turn.sliced:
            _in_slices(goals, evenly=flowing)
        else:
            _whole(goals, overshoot=flowing)
        for side in self._sides:
            if side.holds_gpu and side.channel.gpu_fullness() > _FULL_GPU:
                raise NotTogetherError(Apart("gpu"))
            # Whatever feeds a suspended side goes on, and its backlog would pass for speed.
            if side.channel.suspends and (peer := side.channel.outside_peer()):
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
    shares = _shares([side for side, _ in goals], evenly=evenly)
    while pending := [(side, count) for side, count in goals if not _has_reached(side, count)]:
        processes = max(side.channel.processes for side, _ in goals)
        # They vary in length, so that no rhythm of the work can fall in with them.
        seconds = max(_LEAST_SLICE_S, _SLICE_S_A_PROCESS * processes) * _CHANCE.uniform(1, 2)
        if evenly and all(_is_running(side) for side, _ in goals):
            pending = [(side, math.inf) for side, _ in goals]
        for side, count in pending:
            own_s = seconds * shares[side] if pending[1:] else math.inf
            with side.channel.running():
                side.listen(partial(_has_reached, side, count), own_s)


def _shares(sides: Sequence[Side], *, evenly: bool) -> dict[Side, float]:
    """The side whose rounds last longer gets longer slices, so that both end at the same time."""
    last = [all_rounds(side.measurement)[-1] for side in sides if side.measurement]
    if evenly or len(last) < len(sides):
        return dict.fromkeys(sides, 1.0)
    seconds = list(map(lasted_s, last))
    return {
        side: min(_MOST_SHARE, own / min(seconds)) for side, own in zip(sides, seconds, strict=True)
    }


def _whole(goals: Sequence[tuple[Side, float]], *, overshoot: bool) -> None:
    for side, count in goals:
        began, rounds = monotonic(), max(1, count - _count(side))
        with side.channel.running():
            side.listen(partial(_has_reached, side, count))
            if overshoot:  # Or each suspension would hide a wait with which a round begins.
                round_s = (monotonic() - began) / rounds
                side.listen(partial(_has_reached, side, math.inf), _CHANCE.uniform(0, round_s / 2))
