"""A rank keeps a meter for each kind of evidence, until a stronger one has a round."""

import threading
from collections.abc import Callable, Collection, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from pytest_raytrain.measure.events import TRAIN, Observer, Pass
from pytest_raytrain.measure.ranks.meter import Meter, Timings
from pytest_raytrain.measure.ranks.rank_log import Evidence, RankLog
from pytest_raytrain.measure.ranks.spent import METERED, EmptyPasses
from pytest_raytrain.measure.ranks.unmetered.held_meter import HeldMeter, Mark
from pytest_raytrain.measure.ranks.unmetered.phases import ByNames, BySteps, Phases
from pytest_raytrain.process.unwinding import CutShort

Numbering = tuple[Evidence, bool]
"""Rounds are counted anew when this rises: the evidence, and whether passes are rounds."""

# Agreeing takes a request, which short rounds are to make only so often for each doubling.
_CHANCES_TO_END = 8


class Driver(Protocol):
    """As a rank sees it."""

    def round_began(self, index: int, numbering: Numbering) -> None: ...

    def agree(self, question: Hashable, answer: bool) -> bool:
        """The answer of the rank that gave one first."""

    def deliver(self, log: RankLog) -> None: ...


@dataclass(frozen=True)
class Limit:
    """A training is ended once it has given so many rounds, and has lasted so long."""

    rounds: int
    seconds: float
    ends_metered: bool = False


class RankMeters(Observer):
    def __init__(
        self,
        clock: Callable[[], float],
        driver: Driver,
        timings: Timings,
        datasets: Collection[str] = (),
        limit: Limit | None = None,
    ) -> None:
        self._clock, self._driver, self._timings, self._limit = clock, driver, timings, limit
        self._lock, self._thread = threading.RLock(), threading.get_ident()
        self._metered = Meter(clock, partial(self._round_began, Evidence.METERED), timings)
        self._held = {
            Evidence.NAMES: self._held_meter(Evidence.NAMES, ByNames(datasets)),
            Evidence.STEPS: self._held_meter(Evidence.STEPS, BySteps()),
        }
        self._empty_passes = EmptyPasses()
        self._marks: dict[Pass, Mark | None] = {}
        """Of the passes that have yet to give a batch."""
        self._followed: set[Pass] = set()
        self._evidence: Evidence | None = None
        self._since, self._round = 0.0, 0
        self._ends_at: int | None = None
        self._has_delivered = False

    def wants_loaders(self) -> bool:
        return self._evidence != Evidence.METERED and not self._has_delivered

    def pass_began(self, one: Pass) -> None:
        with self._lock:
            for meter in self._meters_of(one):
                meter.pass_began(one)
            if self.wants_loaders() and (one.loader or one.phase != TRAIN):
                self._marks[one] = self._timings.mark() if one.loader else None

    def batch_ready(self, one: Pass, batch: Any) -> None:
        with self._lock:
            for meter in self._meters_of(one):
                meter.batch_ready(one, batch)
            self._empty_passes.batch_ready(one, batch)
            if one in self._marks:
                self._first_batch_ready(one, self._marks.pop(one))
        self._end_if_due()

    def step_done(self, one: Pass, seconds: float) -> None:
        with self._lock:
            for meter in self._meters_of(one):
                meter.step_done(one, seconds)

    def pass_ended(self, one: Pass, *, ran_out: bool) -> None:
        with self._lock:
            for meter in self._meters_of(one):
                meter.pass_ended(one, ran_out=ran_out)
            self._marks.pop(one, None)
            self._followed.discard(one)

    def pass_was_empty(self, one: Pass) -> None:
        with self._lock:
            self._empty_passes.pass_was_empty(one)

    def stepped(self) -> None:
        with self._lock:
            for meter in self._held_meters():
                meter.stepped()
        self._end_if_due()

    @contextmanager
    def block_timed(self, name: str) -> Iterator[None]:
        blocks = ExitStack()
        with self._lock:
            for meter in (self._metered, *self._held_meters()):
                blocks.enter_context(meter.block_timed(name))
        yield
        with self._lock:
            blocks.close()

    def deliver(self) -> None:
        """Once: when the train function has returned, or when it is to end."""
        with self._lock:
            if self._has_delivered:
                return
            self._has_delivered = True
            # With no round at all, the meter of the steps can say what it left out.
            evidence = Evidence.STEPS if self._evidence is None else self._evidence
            log = self._held.get(evidence, self._metered).finish()
            log.evidence = evidence
            log.empty_passes = self._empty_passes.after(log.trained_on or [METERED])
            if self._ends_at is not None:
                unfinished = self._round - self._ends_at + 1
                log.returned, log.ended_early = log.rounds[-unfinished].start, True
                del log.rounds[-unfinished:]
            self._driver.deliver(log)

    def so_far(self) -> RankLog | None:
        """From any thread. Returns the rounds that have ended, or None before there is one."""
        with self._lock:
            if self._evidence is None or self._has_delivered:
                return None
            evidence = self._evidence
            resolve = self._held.get(evidence, self._metered).so_far()
        log = resolve()
        log.evidence = evidence
        return log if log.rounds else None

    def _held_meter(self, evidence: Evidence, phases: Phases) -> HeldMeter:
        def agree(question: Hashable, answer: bool) -> bool:
            return self._driver.agree((evidence, question), answer)

        on_round = partial(self._round_began, evidence)
        return HeldMeter(phases, self._clock, on_round, self._timings, agree)

    def _held_meters(self) -> list[HeldMeter]:
        if not self.wants_loaders():
            return []
        least = self._evidence or Evidence.NAMES
        return [meter for evidence, meter in self._held.items() if evidence >= least]

    def _meters_of(self, one: Pass) -> list[Observer]:
        found: list[Observer] = [] if one.loader or self._has_delivered else [self._metered]
        return [*found, *self._held_meters()] if one in self._followed else found

    def _first_batch_ready(self, one: Pass, mark: Mark | None) -> None:
        """Of nested loaders the outermost is counted, under the innermost's name."""
        if one.outer is None:
            self._followed.add(one)
            for meter in self._held_meters():
                meter.first_batch_ready(one, mark)
        elif outer := one.outer.loader:
            if one.loader is None:
                outer.phase = one.phase
            elif one.loader.dataset:
                outer.dataset, outer.description = one.loader.dataset, one.loader.description

    def _round_began(self, evidence: Evidence, index: int, by_passes: bool = False) -> None:
        if self._evidence is not None and evidence < self._evidence:
            return
        if evidence != self._evidence:
            self._evidence, self._since, self._ends_at = evidence, self._clock(), None
        self._round = index
        if self._ends_at is None:
            self._driver.round_began(index, (evidence, by_passes))
            if self._is_last(index, (evidence, by_passes)):
                self._ends_at = index

    def _is_last(self, index: int, numbering: Numbering) -> bool:
        """All ranks end at the same round, or one would wait for the others forever."""
        limit = self._limit
        if not limit or (self._evidence == Evidence.METERED and not limit.ends_metered):
            return False
        if index <= limit.rounds or index % max(1, 2 ** index.bit_length() // 2 // _CHANCES_TO_END):
            return False
        is_due = self._clock() - self._since >= limit.seconds
        return self._driver.agree(("end", numbering, index), is_due)

    def _end_if_due(self) -> None:
        if self._ends_at is not None:
            self.deliver()
            # In a thread that only prefetches, it would leave the loop waiting.
            if threading.get_ident() == self._thread:
                raise CutShort
