"""Keeps one rank's log while its train function runs."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.measure.batches import wait_samples
from pytest_raytrain.measure.events import TRAIN, Observer, Pass
from pytest_raytrain.measure.instruments.gpu_use import allocations
from pytest_raytrain.measure.metered import OVERLAP
from pytest_raytrain.measure.ranks.rank_log import Durations, RankLog, RankRound
from pytest_raytrain.model.stage_seconds import (
    CONSUMER,
    LOADING,
    PREPROCESS,
    STEP,
    WAITED,
    Account,
    StageSeconds,
    add,
)
from pytest_raytrain.process.cuda import GpuSpan, wait_for_gpu
from pytest_raytrain.ray_compat.datasets.timings import RayDataTimings


class Timings(Protocol):
    paused: bool

    def mark(self) -> Callable[[], StageSeconds]: ...


@dataclass
class _OpenPass:
    part: RankRound
    accounted: float = 0.0
    other_s: float = 0.0
    """The meter's two totals when the present wait or step began."""
    step_s: float | None = None
    """Of a step that the loop has done with, and the GPU perhaps not."""


class _Block(NamedTuple):
    """A timed block that the GPU may not have done with."""

    part: RankRound
    name: str
    seconds: float
    on_gpu: GpuSpan | None
    is_in_step: bool


class Meter(Observer):
    def __init__(
        self,
        clock: Callable[[], float],
        on_round: Callable[[int], object],
        timings: Timings | None = None,
    ) -> None:
        """`on_round` hears the index of each round as it starts."""
        self._clock = clock
        self._on_round = on_round
        now = clock()
        self._round = RankRound("start", now, now)
        self._log = RankLog(before=self._round)
        self._other: RankRound | None = None
        self._other_s = 0.0
        self._round_waits: list[float] = []
        self._other_waits: list[float] = []
        self._timings = timings or RayDataTimings()
        self._marks: list[Callable[[], StageSeconds]] = []
        self._thread = threading.get_ident()
        self._loading = False
        """A timed block inside the loader is not the consumer's."""
        self._charged_s = 0.0
        self._passes: dict[Pass, _OpenPass] = {}
        self._blocks: deque[_Block] = deque()
        self._counting_blocks = threading.Lock()

    def pass_began(self, one: Pass) -> None:
        if one.phase != TRAIN:
            self._passes[one] = _OpenPass(self._start_other(one.phase, one.asked))
            return
        self._end_other(one.asked)
        # A pass is a round even if it is empty on this rank. Steps make one only once they come.
        part = self._round if one.round_steps else self._start_round(one.asked, 0)
        self._passes[one] = _OpenPass(part, self._accounted())
        self._thread, self._loading = threading.get_ident(), True

    def batch_ready(self, one: Pass, batch: Any) -> None:
        own, waited = self._passes[one], one.got - one.step_ended
        self._end_step(one)
        if one.phase != TRAIN:
            if own.part is not self._other:  # Training went on between two of its batches.
                own.part = self._start_other(one.phase, one.asked)
            self._other_waits.append(waited)
        else:
            self._loading = False
            if one.round_steps:
                if self._round_is_full():
                    self._start_round(one.step_ended, one.round_steps)
                own.part = self._round
            elif own.part is not self._round:
                raise RaytrainError(OVERLAP)
            self._round_waits.append(waited)
            self._charge(own.part, WAITED, one.got - one.asked, own.accounted)
            own.accounted, own.other_s = self._accounted(), self._other_s
        own.part.rows += one.rows
        own.part.batches += 1
        own.part.end = one.got

    def step_done(self, one: Pass, seconds: float) -> None:
        own = self._passes[one]
        if one.phase == TRAIN:
            own.part.end = one.asked
            self._end_other(one.asked)
            own.step_s = seconds - (self._other_s - own.other_s)
            self._charge(own.part, STEP, seconds, own.accounted)
            own.accounted, self._loading = self._accounted(), True
            if one.round_steps and self._round_is_full():
                wait_for_gpu()
        elif own.part is self._other:
            own.step_s = seconds

    def pass_ended(self, one: Pass, *, ran_out: bool) -> None:
        self._end_step(one)
        own = self._passes.pop(one)
        if one.phase == TRAIN:
            self._loading = False
            if ran_out:
                self._charge(own.part, WAITED, one.got - one.asked, own.accounted)
        elif own.part is self._other:
            self._end_other(one.got)

    @contextmanager
    def block_timed(self, name: str, on_gpu: GpuSpan | None = None) -> Iterator[None]:
        """`on_gpu` is for a block that is heard of after it has run."""
        part, start, before = self._round, self._clock(), self._accounted()
        # A block in another thread, or in another phase, takes none of the round's own time.
        counts = self._other is None and threading.get_ident() == self._thread
        account = (PREPROCESS if self._loading else CONSUMER, name)
        on_gpu = on_gpu or GpuSpan.begin()
        is_in_step = counts and not self._loading and bool(self._passes)
        yield
        seconds = self._clock() - start
        if on_gpu:
            on_gpu.end()
        if counts:
            self._charge(part, account, seconds, before)
        self._blocks.append(_Block(part, name, seconds, on_gpu, is_in_step))
        self._count_finished_blocks()

    def finish(self) -> RankLog:
        wait_for_gpu()
        self._count_finished_blocks()
        self._log.returned = self._clock()
        self._end_other(self._log.returned)
        _sum_up(self._round, self._round_waits)
        self._marks.append(self._timings.mark())
        return _with_stages(self._log, self._marks)

    def so_far(self) -> Callable[[], RankLog]:
        """Copies the rounds that have ended. Only the call of what it returns waits for others."""
        # An ended round does not change, apart from the stages that `_with_stages` adds.
        ended = [replace(part, stage_s=dict(part.stage_s)) for part in self._log.rounds[:-1]]
        log = replace(self._log, rounds=ended, returned=self._round.start)
        return partial(_with_stages, log, list(self._marks))

    def _round_is_full(self) -> bool:
        return self._round.batches >= self._round.wanted_steps

    def _end_step(self, one: Pass) -> None:
        """While the GPU is at a step, a wait for the next batch costs nothing."""
        own = self._passes[one]
        if own.step_s is not None:
            own.part.steps.add(own.step_s + one.lag_s)
            own.step_s = None
            if one.phase == TRAIN:
                own.part.end = one.step_ended
                self._charge(own.part, STEP, one.lag_s, self._accounted())

    def _count_finished_blocks(self) -> None:
        """A block lasts as long as it took the CPU or the GPU, whichever is more."""
        with self._counting_blocks:
            while self._blocks:
                part, name, seconds, on_gpu, is_in_step = self._blocks[0]
                if (gpu_s := on_gpu.seconds() if on_gpu else 0.0) is None:
                    return
                self._blocks.popleft()
                part.timers.setdefault(name, Durations()).add(max(seconds, gpu_s))
                if is_in_step and gpu_s > seconds:
                    add(part.stage_s, {(CONSUMER, name): gpu_s - seconds, STEP: seconds - gpu_s})

    def _accounted(self) -> float:
        return self._charged_s + self._other_s

    def _charge(self, part: RankRound, account: Account, seconds: float, before: float) -> None:
        """Without what went to other accounts meanwhile, so that no second is counted twice."""
        own = max(0.0, seconds - (self._accounted() - before))
        add(part.stage_s, {account: own, LOADING: own * (account[0] == PREPROCESS)})
        part.charged_s += own
        self._charged_s += own

    def _start_round(self, now: float, wanted_steps: int) -> RankRound:
        _sum_up(self._round, self._round_waits)
        self._round = RankRound(TRAIN, now, now, wanted_steps=wanted_steps)
        self._log.rounds.append(self._round)
        self._marks.append(self._timings.mark())
        self._on_round(len(self._log.rounds) - 1)
        return self._round

    def _start_other(self, phase: str, now: float) -> RankRound:
        self._end_other(now)
        self._other = RankRound(phase, now, now)
        self._round.other_passes.append(self._other)
        self._timings.paused = True
        return self._other

    def _end_other(self, now: float) -> None:
        if self._other is not None:
            self._other.end = now
            self._other_s += now - self._other.start
            _sum_up(self._other, self._other_waits)
            self._other, self._timings.paused = None, False


def _with_stages(log: RankLog, marks: list[Callable[[], StageSeconds]]) -> RankLog:
    """There is a mark before each round, and one after the last."""
    totals = pairwise(resolve() for resolve in marks)
    for part, (start, end) in zip(log.rounds, totals, strict=True):
        add(add(part.stage_s, end), start, -1)
    return log


def _sum_up(part: RankRound, waits: list[float]) -> None:
    part.waits, part.peaks = wait_samples(waits), allocations()
    part.later_waits = Durations.of(waits[1:])
    waits.clear()
