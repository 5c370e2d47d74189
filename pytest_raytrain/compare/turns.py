"""Two live sides measure one test. In each pair of turns, both get equally far."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pytest_raytrain.compare.live_side import LiveSide
from pytest_raytrain.compare.paired_runs import PairedRuns, read_model
from pytest_raytrain.gate import slicing
from pytest_raytrain.gate.model import FIT, STREAM, Measurement, Reading, Round, Run
from pytest_raytrain.gate.pairs import Pair
from pytest_raytrain.process.clock import monotonic

# The shorter a slice, the more alike the machine is for both sides. But each process takes a moment
# to wake, which is to stay a small part of it.
_LEAST_SLICE_S, _SLICE_S_A_PROCESS = 0.07, 0.003
# The rounds of a pair in a stream. Where a round is cut is a little arbitrary, which evens out over
# several. And a suspension hides the wait that it falls into, so a whole turn must hold many.
_SLICED_ROUNDS, _WHOLE_ROUNDS = 3, 2
# What a pair is to last on each side, in a fit whose rounds are short.
_SLICED_S, _WHOLE_S = 1.0, 2.0
# Its own, since a test may seed the usual one.
_CHANCE = random.Random()


class Turn(NamedTuple):
    pair: int
    sliced: bool


@dataclass
class _Progress:
    """One side's rounds so far."""

    side: LiveSide
    in_fit: bool
    count: int = 0
    """The rounds of the present fit, or else the notes with rounds."""
    measurement: Measurement | None = None
    turns: list[Turn] = field(default_factory=list)
    """That of each round, outside fits."""
    fitted: list[Round] = field(default_factory=list)
    """What a fit has told of its rounds in the present pair. Each counts as one row."""
    fits: list[list[Turn]] = field(default_factory=list)
    """The turn of each fit's rounds."""

    def has_reached(self, count: float) -> bool:
        fit_is_over = self.in_fit and self.side.awaits_reply
        return self.count >= count or fit_is_over or not self.side.in_test

    def hear(self, turn: Turn) -> None:
        note, name = self.side.note, self.side.run.side.name
        if note.at == "fitting":
            self.count += note.rounds
            machine = read_model(Reading, note.machine, name) if note.machine else None
            self.fitted.append(Round(rows=note.rounds, seconds=note.seconds, machine=machine))
        elif note.measurement:
            self.measurement = read_model(Measurement, note.measurement, name)
            if not self.in_fit:
                self.count += 1
                new = len(self.measurement.runs[-1].rounds) - len(self.turns)
                self.turns += [turn] * max(1, new)


class Turns:
    def __init__(self, sides: Sequence[LiveSide], test: PairedRuns, *, sliceable: bool) -> None:
        """Both sides are about to measure."""
        self._test, self._sliceable = test, sliceable
        self._kind, self._repeats = sides[0].note.kind, sides[0].note.repeats
        self._both = [_Progress(side, self._kind == FIT) for side in sides]
        self._pairs = 0

    def take(self, go_on: Callable[[], bool]) -> None:
        """Until there are enough rounds, and both sides have finished the test."""
        while go_on():
            if self._kind == FIT:
                self._fit()
            else:
                self._rounds()
            is_over = not all(one.side.in_test for one in self._both)
            if is_over or self._test.has_enough(self._so_far()):
                break
        for one in self._both:
            turn = self._next_turn(sliced=False)
            while one.side.in_test:
                one.side.proceed("drop" if one.side.note.at == "measuring" else "stop")
                one.hear(turn)

    def labelled(self, side: int, measurement: Measurement) -> Measurement:
        """Its rounds say in which pair they ran. Work that is repeated whole has no such pairs."""
        if self._repeats:
            return measurement

        def label(run: Run, turns: Sequence[Turn]) -> Run:
            rounds = zip(run.rounds, turns, strict=False)
            return run.but(rounds=[one.but(**turn._asdict()) for one, turn in rounds])

        if self._kind == FIT:
            fits = zip(measurement.runs, self._both[side].fits, strict=False)
            return measurement.but(runs=[label(run, t[bool(run.warm_up) :]) for run, t in fits])
        (run,) = measurement.runs
        # From the end, since a stream's warm-up may take in its first rounds.
        return measurement.but(runs=[label(run, self._both[side].turns[-len(run.rounds) :])])

    def _so_far(self) -> list[Measurement]:
        found = [one.measurement for one in self._both]
        return [self.labelled(side, one) for side, one in enumerate(found) if one]

    def _slices_are_due(self, running: Sequence[Pair] = ()) -> bool:
        pairs = [*self._test.pairs(self._so_far()), *running]
        if not (pairs or self._pairs):
            # A start is mostly computing, and would keep the other side suspended for long.
            return self._sliceable and self._kind in (STREAM, FIT)
        return self._sliceable and slicing.is_due(pairs)

    def _rounds(self) -> None:
        is_flowing = self._kind == STREAM and self._pairs > 0
        turn, step = self._next_turn(sliced=self._slices_are_due()), 1
        if is_flowing:
            step = _SLICED_ROUNDS if turn.sliced else _WHOLE_ROUNDS
        goals = [(one, one.count + step) for one in self._both]
        if turn.sliced:
            _in_slices(goals, turn, evenly=is_flowing)
        else:
            _whole(goals, turn, overshoot=is_flowing)
        if self._kind == STREAM and not is_flowing:
            # Each start ended at its own moment, so the rounds that followed are no pair.
            self._both[0].turns = [self._next_turn(sliced=turn.sliced)]

    def _fit(self) -> None:
        turns: list[Turn] = []
        running: list[Pair] = []
        sliced, step = self._slices_are_due(), 1
        for one in self._both:
            one.count = 0
            one.side.reply("go")
        while not all(one.has_reached(math.inf) for one in self._both):
            turn, is_warm_up = self._next_turn(sliced=sliced), not turns
            target = max(len(turns), *(one.count for one in self._both)) + step
            goals = [(one, target) for one in self._both]
            if sliced:
                _in_slices(goals, turn, evenly=False)
            else:
                _whole(goals, turn, overshoot=step > 1)
            turns += [turn] * (target - len(turns))
            before, now = (one.fitted for one in self._both)
            if before and now and not is_warm_up:
                running.append(Pair(before, now, sliced))
            for one in self._both:
                one.fitted = []
            sliced = self._slices_are_due(running)
            if running:
                round_s = sum(one.seconds for one in running[-1].now) / running[-1].rows
                waits = not sliced and not running[-1].sliced
                least, seconds = (_WHOLE_ROUNDS, _WHOLE_S) if waits else (1, _SLICED_S)
                step = max(least, round(seconds / round_s))
        # A last turn may have run past its target.
        turns += turns[-1:] * (1 + max(one.count for one in self._both))
        for one in self._both:
            one.fits.append(turns[one.side.note.skipped :])

    def _next_turn(self, *, sliced: bool) -> Turn:
        self._pairs += 1
        return Turn(self._pairs, sliced)


Goals = Sequence[tuple[_Progress, int]]


def _in_slices(goals: Goals, turn: Turn, *, evenly: bool) -> None:
    """A side that has reached its goal waits for the other, unless they are to run `evenly`."""
    goals = _CHANCE.sample(goals, len(goals))
    while pending := [(one, goal) for one, goal in goals if not one.has_reached(goal)]:
        processes = max(one.side.processes for one, _ in goals)
        # Of varying length, so that no rhythm of the work can fall in with them.
        seconds = max(_LEAST_SLICE_S, _SLICE_S_A_PROCESS * processes) * _CHANCE.uniform(1, 2)
        if evenly and all(one.side.in_test for one, _ in goals):
            slices = [(one, math.inf, seconds) for one, _ in goals]
        else:
            slices = [(one, goal, seconds if pending[1:] else math.inf) for one, goal in pending]
        for one, goal, most_s in slices:
            with one.side.running():
                _advance(one, turn, goal, most_s)


def _whole(goals: Goals, turn: Turn, *, overshoot: bool) -> None:
    for one, goal in _CHANCE.sample(goals, len(goals)):
        began = monotonic()
        with one.side.running():
            _advance(one, turn, goal, math.inf)
            if overshoot:  # Or each suspension would hide a wait with which a round begins.
                round_s = (monotonic() - began) / _WHOLE_ROUNDS
                _advance(one, turn, math.inf, _CHANCE.uniform(0, round_s / 2))


def _advance(one: _Progress, turn: Turn, target: float, seconds: float) -> None:
    end = monotonic() + seconds
    while not one.has_reached(target) and monotonic() < end:
        one.side.reply("go")
        if one.side.listen(end - monotonic()):
            one.hear(turn)
