"""Keeps one rank's log while its train function runs."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Protocol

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
from pytest_raytrain.ray_compat.data_timings import RayDataTimings


class Timings(Protocol):
    paused: bool

    def mark(self) -> Callable[[], StageSeconds]: ...


@dataclass
class _OpenPass:
    part: RankRound
    accounted: float = 0.0
    other_s: float = 0.0
    """The meter's two totals when the present wait or step began."""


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
        own, waited = self._passes[one], one.got - one.asked
        if one.phase != TRAIN:
            if own.part is not self._other:  # Training went on between two of its batches.
                own.part = self._start_other(one.phase, one.asked)
            self._other_waits.append(waited)
        else:
            self._loading = False
            if one.round_steps:
                full = self._round.batches >= self._round.wanted_steps
                own.part = self._start_round(one.asked, one.round_steps) if full else self._round
            elif own.part is not self._round:
                raise RaytrainError(OVERLAP)
            self._round_waits.append(waited)
            self._charge(own.part, WAITED, waited, own.accounted)
            own.accounted, own.other_s = self._accounted(), self._other_s
        own.part.rows += one.rows
        own.part.batches += 1
        own.part.end = one.got

    def step_done(self, one: Pass, seconds: float) -> None:
        own = self._passes[one]
        if one.phase == TRAIN:
            own.part.end = one.asked
            self._end_other(one.asked)
            own.part.steps.add(seconds - (self._other_s - own.other_s))
            self._charge(own.part, STEP, seconds, own.accounted)
            own.accounted, self._loading = self._accounted(), True
        elif own.part is self._other:
            own.part.steps.add(seconds)

    def pass_ended(self, one: Pass, *, ran_out: bool) -> None:
        own = self._passes.pop(one)
        if one.phase == TRAIN:
            self._loading = False
            if ran_out:
                self._charge(own.part, WAITED, one.got - one.asked, own.accounted)
        elif own.part is self._other:
            self._end_other(one.got)

    @contextmanager
    def block_timed(self, name: str) -> Iterator[None]:
        part, start, before = self._round, self._clock(), self._accounted()
        # A block in another thread, or in another phase, takes none of the round's own time.
        counts = self._other is None and threading.get_ident() == self._thread
        account = (PREPROCESS if self._loading else CONSUMER, name)
        yield
        seconds = self._clock() - start
        part.timers.setdefault(name, Durations()).add(seconds)
        if counts:
            self._charge(part, account, seconds, before)

    def finish(self) -> RankLog:
        self._log.returned = self._clock()
        self._end_other(self._log.returned)
        _sum_up(self._round, self._round_waits)
        self._marks.append(self._timings.mark())
        totals = pairwise(resolve() for resolve in self._marks)
        for part, (start, end) in zip(self._log.rounds, totals, strict=True):
            add(add(part.stage_s, end), start, -1)
        return self._log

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


def _sum_up(part: RankRound, waits: list[float]) -> None:
    part.waits, part.peaks = wait_samples(waits), allocations()
    part.later_waits = Durations.of(waits[1:])
    waits.clear()
