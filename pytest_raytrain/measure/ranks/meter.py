"""Keeps one rank's log while its train function runs."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.measure.batches import wait_samples
from pytest_raytrain.measure.events import TRAIN, Observer, Pass
from pytest_raytrain.measure.instruments.gpu_use import allocations
from pytest_raytrain.measure.ranks.metered import OVERLAP
from pytest_raytrain.measure.ranks.rank_log import Durations, RankLog, RankRound
from pytest_raytrain.model.stage_seconds import (
    CONSUMER,
    LOADING,
    PREPROCESS,
    STEP,
    WAITED,
    Mark,
    Stage,
    add,
)
from pytest_raytrain.process.cuda import GpuSpan, wait_for_gpu
from pytest_raytrain.ray_compat.datasets.timings import RayDataTimings


@dataclass(eq=False)
class TimedBlock:
    name: str
    start: float
    seconds: float = 0.0
    thread: int = field(default_factory=threading.get_ident)
    on_gpu: GpuSpan | None = field(default_factory=GpuSpan.begin)

    def end(self, now: float) -> None:
        self.seconds = now - self.start
        if self.on_gpu:
            self.on_gpu.end()


@dataclass
class _OpenPass:
    part: RankRound
    accounted: float = 0.0
    other_s: float = 0.0
    """The meter had these two totals when the present wait or step began."""
    step_s: float | None = None
    """This is the time of a step that the loop has done with, and the GPU perhaps not."""


class _BlockPlace(NamedTuple):
    """Where the meter stood as a timed block began."""

    part: RankRound
    accounted: float
    kind: str | None
    """This is None for a block in another thread or phase, which takes none of the round's time."""
    is_in_step: bool


class Meter(Observer):
    def __init__(
        self,
        clock: Callable[[], float],
        on_round: Callable[[int], object],
        timings: RayDataTimings | None = None,
        *,
        pauses_timings: bool = True,
    ) -> None:
        """`on_round` hears the index of each round as it starts."""
        self.other_s = 0.0
        """The passes of other phases have taken this long so far."""
        self._clock, self._on_round = clock, on_round
        self._timings, self._pauses_timings = timings or RayDataTimings(), pauses_timings
        now = clock()
        self._round = RankRound("start", now, now)
        self._log = RankLog(before=self._round)
        self._other: RankRound | None = None
        self._round_waits: list[float] = []
        self._other_waits: list[float] = []
        self._marks: list[Mark] = []
        self._thread = threading.get_ident()
        self._loading = False
        self._charged_s = 0.0
        self._passes: dict[Pass, _OpenPass] = {}
        self._open_blocks: WeakKeyDictionary[TimedBlock, _BlockPlace] = WeakKeyDictionary()
        self._ended_blocks: deque[tuple[TimedBlock, _BlockPlace]] = deque()
        self._counting_blocks = threading.Lock()

    def pass_began(self, pass_: Pass) -> None:
        if pass_.phase != TRAIN:
            self._passes[pass_] = _OpenPass(self._start_other(pass_.phase, pass_.asked))
            return
        self._end_other(pass_.asked)
        # A pass is a round even if it is empty on this rank. Steps make one only once they come.
        if not pass_.round_steps:
            self._start_round(pass_, pass_.asked)
        self._passes[pass_] = _OpenPass(self._round, self._accounted())
        self._thread, self._loading = threading.get_ident(), True

    def batch_ready(self, pass_: Pass, batch: Any) -> None:
        state, waited = self._passes[pass_], pass_.got - pass_.step_ended
        self._end_step(pass_)
        if pass_.phase != TRAIN:
            if state.part is not self._other:  # Training went on between two of its batches.
                state.part = self._start_other(pass_.phase, pass_.asked)
            self._other_waits.append(waited)
        else:
            self._loading = False
            if pass_.round_steps:
                if self._round_is_full():
                    self._start_round(pass_, pass_.step_ended)
                state.part = self._round
            elif state.part is not self._round:
                raise RaytrainError(OVERLAP)
            self._round_waits.append(waited)
            self._charge(state.part, WAITED, pass_.got - pass_.asked, state.accounted)
            state.accounted, state.other_s = self._accounted(), self.other_s
        state.part.rows += pass_.rows
        state.part.batches += 1
        state.part.end = pass_.got

    def step_done(self, pass_: Pass, seconds: float) -> None:
        state = self._passes[pass_]
        if pass_.phase == TRAIN:
            state.part.end = pass_.asked
            self._end_other(pass_.asked)
            state.step_s = seconds - (self.other_s - state.other_s)
            self._charge(state.part, STEP, seconds, state.accounted)
            state.accounted, self._loading = self._accounted(), True
            if pass_.round_steps and self._round_is_full():
                wait_for_gpu()
        elif state.part is self._other:
            state.step_s = seconds

    def pass_ended(self, pass_: Pass, *, ran_out: bool) -> None:
        self._end_step(pass_)
        state = self._passes.pop(pass_)
        if pass_.phase == TRAIN:
            self._loading = False
            if ran_out:
                self._charge(state.part, WAITED, pass_.got - pass_.asked, state.accounted)
        elif state.part is self._other:
            self._end_other(pass_.got)

    @contextmanager
    def block_timed(self, name: str) -> Iterator[None]:
        block = TimedBlock(name, self._clock())
        self.block_began(block)
        yield
        block.end(self._clock())
        self.block_ended(block)

    def block_began(self, block: TimedBlock) -> None:
        kind = None
        if self._other is None and block.thread == self._thread:
            kind = PREPROCESS if self._loading else CONSUMER
        is_in_step = kind == CONSUMER and bool(self._passes)
        self._open_blocks[block] = _BlockPlace(self._round, self._accounted(), kind, is_in_step)

    def block_ended(self, block: TimedBlock) -> None:
        place = self._open_blocks.pop(block)
        if place.kind:
            self._charge(place.part, Stage(place.kind, block.name), block.seconds, place.accounted)
        self._ended_blocks.append((block, place))
        self._count_finished_blocks()

    def finish(self) -> RankLog:
        wait_for_gpu()
        self._count_finished_blocks()
        self._log.returned = self._clock()
        self._end_other(self._log.returned)
        _sum_up(self._round, self._round_waits)
        return _with_datasets(self._log, [*self._marks, self._timings.mark()])

    def so_far(self) -> Callable[[], RankLog]:
        """Takes the rounds that have ended. Only the call of what it returns waits for others."""
        log = replace(self._log, rounds=self._log.rounds[:-1], returned=self._round.start)
        return partial(_with_datasets, log, list(self._marks))

    def _round_is_full(self) -> bool:
        return self._round.batches >= self._round.wanted_steps

    def _end_step(self, pass_: Pass) -> None:
        """While the GPU is at a step, a wait for the next batch costs nothing."""
        state = self._passes[pass_]
        if state.step_s is not None:
            state.part.steps.add(state.step_s + pass_.lag_s)
            state.step_s = None
            if pass_.phase == TRAIN:
                state.part.end = pass_.step_ended
                self._charge(state.part, STEP, pass_.lag_s, self._accounted())

    def _count_finished_blocks(self) -> None:
        """A block lasts as long as it took the CPU or the GPU, whichever is more."""
        with self._counting_blocks:
            while self._ended_blocks:
                block, place = self._ended_blocks[0]
                if (gpu_s := block.on_gpu.seconds() if block.on_gpu else 0.0) is None:
                    return
                self._ended_blocks.popleft()
                place.part.timers.setdefault(block.name, Durations()).add(max(block.seconds, gpu_s))
                if place.is_in_step and (later_s := gpu_s - block.seconds) > 0:
                    moved = {Stage(CONSUMER, block.name): later_s, STEP: -later_s}
                    add(place.part.stage_totals.seconds, moved)

    def _accounted(self) -> float:
        return self._charged_s + self.other_s

    def _charge(self, part: RankRound, stage: Stage, seconds: float, before: float) -> None:
        """Leaves out what went to other stages meanwhile, so that no second is counted twice."""
        seconds = max(0.0, seconds - (self._accounted() - before))
        add(part.stage_totals.seconds, {stage: seconds})
        if stage.kind == PREPROCESS:
            add(part.stage_totals.seconds, {LOADING: seconds})
        part.charged_s += seconds
        self._charged_s += seconds

    def _start_round(self, pass_: Pass, now: float) -> None:
        _sum_up(self._round, self._round_waits)
        self._round = RankRound(TRAIN, now, now, wanted_steps=pass_.round_steps or 0)
        self._log.rounds.append(self._round)
        starts_with_the_pass = pass_.batches <= 1
        mark = pass_.mark if starts_with_the_pass else None
        self._marks.append(mark or self._timings.mark())
        self._on_round(len(self._log.rounds) - 1)

    def _start_other(self, phase: str, now: float) -> RankRound:
        self._end_other(now)
        self._other = RankRound(phase, now, now)
        self._round.other_passes.append(self._other)
        if self._pauses_timings:
            self._timings.paused = True
        return self._other

    def _end_other(self, now: float) -> None:
        if self._other is not None:
            self._other.end = now
            self.other_s += self._other.seconds
            _sum_up(self._other, self._other_waits)
            self._other = None
            if self._pauses_timings:
                self._timings.paused = False


def _with_datasets(log: RankLog, marks: list[Mark]) -> RankLog:
    """Adds Ray Data's totals. There is a mark before each round, and one after the last."""
    spans = pairwise(mark() for mark in marks)
    rounds = [
        replace(part, stage_totals=part.stage_totals.plus(end.minus(start)))
        for part, (start, end) in zip(log.rounds, spans, strict=True)
    ]
    return replace(log, rounds=rounds)


def _sum_up(part: RankRound, waits: list[float]) -> None:
    part.waits, part.peaks = wait_samples(waits), allocations()
    part.later_waits = Durations.of(waits[1:])
    waits.clear()
