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

# Of varying length, so that no rhythm of the work can fall in with them.
_SLICE_S = (0.2, 0.3)
# What a pair is to last on each side, in a fit whose rounds are short.
_SLICED_S, _WHOLE_S = 1.0, 2.0
# A suspension hides the one wait that it falls into, so a whole turn of running work holds several.
_WHOLE_ROUNDS = 2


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
        self._fits: list[list[Turn]] = []
        """The turn of each fit's rounds, which is the same on both sides."""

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
            with one.side.running():
                while one.side.in_test:
                    one.side.reply("drop" if one.side.note.at == "measuring" else "stop")
                    one.side.listen()
                    one.hear(turn)

    def labelled(self, side: int, measurement: Measurement) -> Measurement:
        """Its rounds say in which pair they ran. Work that is repeated whole has no such pairs."""
        if self._repeats:
            return measurement

        def label(run: Run, turns: Sequence[Turn]) -> Run:
            rounds = zip(run.rounds, turns, strict=False)
            return run.but(rounds=[one.but(**turn._asdict()) for one, turn in rounds])

        if self._kind == FIT:
            fits = zip(measurement.runs, self._fits, strict=False)
            return measurement.but(runs=[label(run, t[bool(run.warm_up) :]) for run, t in fits])
        (run,) = measurement.runs
        # From the end, since a stream's warm-up may take in its first rounds.
        return measurement.but(runs=[label(run, self._both[side].turns[-len(run.rounds) :])])

    def _so_far(self) -> list[Measurement]:
        found = [one.measurement for one in self._both]
        return [self.labelled(side, one) for side, one in enumerate(found) if one]

    def _slices_suit(self, running: Sequence[Pair] = ()) -> bool:
        pairs = [*self._test.pairs(self._so_far()), *running]
        if not (pairs or self._pairs):
            # A start is mostly computing, and would keep the other side suspended for long.
            return self._sliceable and self._kind in (STREAM, FIT)
        return self._sliceable and slicing.suits(pairs)

    def _rounds(self) -> None:
        sliced = self._slices_suit()
        # The first whole round only shows whether the work waits.
        waits = self._kind == STREAM and not sliced and self._pairs > 1
        step = _WHOLE_ROUNDS if waits else 1
        targets = [one.count + step for one in self._both]
        self._pair(self._next_turn(sliced=sliced), targets, overshoot=waits)

    def _fit(self) -> None:
        turns: list[Turn] = []
        running: list[Pair] = []
        sliced, step = self._slices_suit(), 1
        for one in self._both:
            one.count = 0
            one.side.reply("go")
        while not all(one.has_reached(math.inf) for one in self._both):
            turn, is_warm_up = self._next_turn(sliced=sliced), not turns
            target = max(len(turns), *(one.count for one in self._both)) + step
            self._pair(turn, [target] * 2, overshoot=step > 1 and not sliced)
            turns += [turn] * (target - len(turns))
            before, now = (one.fitted for one in self._both)
            if before and now and not is_warm_up:
                running.append(Pair(before, now, sliced))
            for one in self._both:
                one.fitted = []
            sliced = self._slices_suit(running)
            if running:
                round_s = sum(one.seconds for one in running[-1].now) / running[-1].rows
                least, seconds = (1, _SLICED_S) if sliced else (_WHOLE_ROUNDS, _WHOLE_S)
                step = max(least, round(seconds / round_s))
        # A last turn may have run past its target.
        self._fits.append(turns + turns[-1:] * max(one.count for one in self._both))

    def _next_turn(self, *, sliced: bool) -> Turn:
        self._pairs += 1
        return Turn(self._pairs, sliced)

    def _pair(self, turn: Turn, targets: Sequence[int], *, overshoot: bool) -> None:
        pending = random.SystemRandom().sample(list(zip(self._both, targets, strict=True)), 2)
        while pending := [(one, target) for one, target in pending if not one.has_reached(target)]:
            sliced = turn.sliced and len(pending) > 1
            seconds = random.SystemRandom().uniform(*_SLICE_S) if sliced else math.inf
            for one, target in pending:
                began = monotonic()
                with one.side.running():
                    _advance(one, turn, target, seconds)
                    if overshoot:
                        # Or each suspension would hide a wait with which a round begins.
                        part = random.SystemRandom().random() / (2 * _WHOLE_ROUNDS)
                        _advance(one, turn, math.inf, part * (monotonic() - began))


def _advance(one: _Progress, turn: Turn, target: float, seconds: float) -> None:
    end = monotonic() + seconds
    while not one.has_reached(target) and monotonic() < end:
        one.side.reply("go")
        if one.side.listen(end - monotonic()):
            one.hear(turn)
