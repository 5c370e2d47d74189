"""Keeps one rank's log while its train function runs."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, TypeVar

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.measure.batches import rows_in, wait_samples
from pytest_raytrain.measure.laps import TRAIN, Lap, RankLog, Tally
from pytest_raytrain.measure.metered import OVERLAP, Metering
from pytest_raytrain.measure.ray_private import Tap
from pytest_raytrain.measure.spent import (
    CONSUMER,
    LOADING,
    PREPROCESS,
    STEP,
    WAITED,
    Account,
    Spent,
    add,
)

Batch = TypeVar("Batch")


class Meter:
    def __init__(
        self, clock: Callable[[], float], on_round: Callable[[int], object], tap: Tap | None = None
    ) -> None:
        """`on_round` hears the index of each round as it starts."""
        self._clock = clock
        self._on_round = on_round
        now = clock()
        self._round = Lap("start", now, now)
        self._log = RankLog(before=self._round)
        self._aside: Lap | None = None
        self._aside_s = 0.0
        self._round_waits: list[float] = []
        self._aside_waits: list[float] = []
        self._tap = tap or Tap()
        self._marks: list[Callable[[], Spent]] = []
        self._thread = threading.get_ident()
        self._loading = False
        self._charged_s = 0.0

    def iterate(self, batches: Iterable[Batch], how: Metering) -> Iterator[Batch]:
        if how.phase == TRAIN:
            return self._train(batches, how.round_steps, how.count_rows)
        return self._other(batches, how.phase, how.count_rows)

    @contextmanager
    def time(self, name: str) -> Iterator[None]:
        lap, start, before = self._round, self._clock(), self._accounted()
        # A block in another thread, or in another phase, takes none of the round's own time.
        counts = self._aside is None and threading.get_ident() == self._thread
        account = (PREPROCESS if self._loading else CONSUMER, name)
        yield
        seconds = self._clock() - start
        lap.timers.setdefault(name, Tally()).add(seconds)
        if counts:
            self._charge(lap, account, seconds, before)

    def finish(self) -> RankLog:
        self._log.returned = self._clock()
        self._end_aside(self._log.returned)
        _sum_up(self._round, self._round_waits)
        self._marks.append(self._tap.mark())
        totals = pairwise(resolve() for resolve in self._marks)
        for lap, (start, end) in zip(self._log.rounds, totals, strict=True):
            add(add(lap.spent, end), start, -1)
        return self._log

    def _train(
        self, batches: Iterable[Batch], round_steps: int | None, count: Callable[[Any], int] | None
    ) -> Iterator[Batch]:
        asked = self._clock()
        self._end_aside(asked)
        # A pass is a round even if it is empty on this rank. Steps make one only once they come.
        lap = self._round if round_steps else self._start_round(asked, 0)
        before = self._accounted()
        for batch in self._loaded(batches):
            got = self._clock()
            if round_steps:
                lap = self._round
                if lap.batches >= lap.wanted_steps:
                    lap = self._start_round(asked, round_steps)
            elif lap is not self._round:
                raise RaytrainError(OVERLAP)
            self._round_waits.append(got - asked)
            _count(lap, rows_in(batch, count), got)
            self._charge(lap, WAITED, got - asked, before)
            aside_s, before = self._aside_s, self._accounted()
            yield batch
            asked = lap.end = self._clock()
            self._end_aside(asked)
            lap.steps.add(asked - got - (self._aside_s - aside_s))
            self._charge(lap, STEP, asked - got, before)
            before = self._accounted()
        self._charge(lap, WAITED, self._clock() - asked, before)

    def _loaded(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """A timed block inside the loader is not the consumer's."""
        self._thread, self._loading = threading.get_ident(), True
        try:
            for batch in batches:
                self._loading = False
                yield batch
                self._loading = True
        finally:
            self._loading = False

    def _accounted(self) -> float:
        return self._charged_s + self._aside_s

    def _charge(self, lap: Lap, account: Account, seconds: float, before: float) -> None:
        """Without what went to other accounts meanwhile, so that no second is counted twice."""
        own = max(0.0, seconds - (self._accounted() - before))
        add(lap.spent, {account: own, LOADING: own * (account[0] == PREPROCESS)})
        lap.charged_s += own
        self._charged_s += own

    def _other(
        self, batches: Iterable[Batch], phase: str, count: Callable[[Any], int] | None
    ) -> Iterator[Batch]:
        asked = self._clock()
        lap = self._start_aside(phase, asked)
        try:
            for batch in batches:
                got = self._clock()
                if lap is not self._aside:  # Training went on between two of its batches.
                    lap = self._start_aside(phase, asked)
                self._aside_waits.append(got - asked)
                _count(lap, rows_in(batch, count), got)
                yield batch
                asked = self._clock()
                if lap is self._aside:
                    lap.steps.add(asked - got)
        finally:
            if lap is self._aside:
                self._end_aside(self._clock())

    def _start_round(self, now: float, wanted_steps: int) -> Lap:
        _sum_up(self._round, self._round_waits)
        self._round = Lap(TRAIN, now, now, wanted_steps=wanted_steps)
        self._log.rounds.append(self._round)
        self._marks.append(self._tap.mark())
        self._on_round(len(self._log.rounds) - 1)
        return self._round

    def _start_aside(self, phase: str, now: float) -> Lap:
        self._end_aside(now)
        self._aside = Lap(phase, now, now)
        self._round.asides.append(self._aside)
        self._tap.paused = True
        return self._aside

    def _end_aside(self, now: float) -> None:
        if self._aside is not None:
            self._aside.end = now
            self._aside_s += now - self._aside.start
            _sum_up(self._aside, self._aside_waits)
            self._aside, self._tap.paused = None, False


def _count(lap: Lap, rows: int, now: float) -> None:
    lap.rows += rows
    lap.batches += 1
    lap.end = now


def _sum_up(lap: Lap, waits: list[float]) -> None:
    lap.waits = wait_samples(waits)
    lap.later_waits = Tally.of(waits[1:])
    waits.clear()
