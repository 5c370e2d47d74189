"""A rank keeps a meter for each kind of evidence, until a stronger one has a round."""

import threading
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from pytest_raytrain.measure.events import TRAIN, Observer, Pass
from pytest_raytrain.measure.ranks.first_steps import FirstStepsCounter
from pytest_raytrain.measure.ranks.meter import Meter, TimedBlock
from pytest_raytrain.measure.ranks.rank_log import Evidence, RankLog
from pytest_raytrain.measure.ranks.unmetered.held_meter import HeldMeter
from pytest_raytrain.measure.ranks.unmetered.phases import ByNames, BySteps, Phases
from pytest_raytrain.process.unwinding import CutShort
from pytest_raytrain.ray_compat.datasets.timings import RayDataTimings

Numbering = tuple[Evidence, bool]
"""This has the evidence, and whether passes are rounds. Rounds are counted anew when it rises."""

# Agreeing takes a request, which short rounds are to make only so often for each doubling.
_CHANCES_TO_END = 8
_METERED = "its metered batches"


class Driver(Protocol):
    """A rank sees the driver through these calls."""

    def round_began(self, index: int, numbering: Numbering) -> None: ...

    def agree(self, question: Hashable, answer: bool) -> bool:
        """Returns the answer of the rank that gave one first."""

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
        timings: RayDataTimings,
        datasets: Collection[str] = (),
        limit: Limit | None = None,
        counter: FirstStepsCounter | None = None,
    ) -> None:
        """The `counter` is to hear each event after these meters, which say when it must stop."""
        self._counter = counter
        self._clock, self._driver, self._timings, self._limit = clock, driver, timings, limit
        self._lock, self._thread = threading.RLock(), threading.get_ident()
        self._metered = Meter(clock, partial(self._round_began, Evidence.METERED), timings)
        self._held = {
            Evidence.NAMES: self._held_meter(Evidence.NAMES, ByNames(datasets)),
            Evidence.STEPS: self._held_meter(Evidence.STEPS, BySteps()),
        }
        self._empty_passes: Counter[str] = Counter()
        """Each loader has its passes since its last batch, which show a used-up iterator."""
        self._evidence: Evidence | None = None
        self._since, self._round = 0.0, 0
        self._ends_at: int | None = None
        self._has_delivered = False

    def wants_loaders(self) -> bool:
        return self._evidence != Evidence.METERED and not self._has_delivered

    def pass_began(self, pass_: Pass) -> None:
        with self._lock:
            for meter in self._meters_of(pass_):
                meter.pass_began(pass_)
            if pass_.loader and self.wants_loaders():
                pass_.mark = self._timings.mark()

    def batch_ready(self, pass_: Pass, batch: Any) -> None:
        with self._lock:
            for meter in self._meters_of(pass_):
                meter.batch_ready(pass_, batch)
            self._empty_passes.pop(_loader_name(pass_), None)
            if pass_.batches == 1 and self.wants_loaders():
                _name_outer_loader(pass_)
        self._end_if_due()

    def step_done(self, pass_: Pass, seconds: float) -> None:
        with self._lock:
            for meter in self._meters_of(pass_):
                meter.step_done(pass_, seconds)

    def pass_ended(self, pass_: Pass, *, ran_out: bool) -> None:
        with self._lock:
            for meter in self._meters_of(pass_):
                meter.pass_ended(pass_, ran_out=ran_out)

    def pass_was_empty(self, pass_: Pass) -> None:
        with self._lock:
            self._empty_passes[_loader_name(pass_)] += 1

    def stepped(self) -> None:
        with self._lock:
            if self._counter:
                self._counter.stepped()
            for meter in self._held_meters():
                meter.stepped()
        self._end_if_due()

    @contextmanager
    def block_timed(self, name: str) -> Iterator[None]:
        with self._lock:
            block = TimedBlock(name, self._clock())
            meters: list[Meter | HeldMeter] = [self._metered, *self._held_meters()]
            for meter in meters:
                meter.block_began(block)
        yield
        with self._lock:
            block.end(self._clock())
            for meter in meters:
                meter.block_ended(block)

    def deliver(self) -> None:
        """Delivers the log once: when the train function has returned, or when it is to end."""
        with self._lock:
            if self._has_delivered:
                return
            self._has_delivered = True
            # With no round at all, the meter of the steps can say what it left out.
            evidence = Evidence.STEPS if self._evidence is None else self._evidence
            log = self._held.get(evidence, self._metered).finish()
            log.evidence = evidence
            log.first_steps = self._counter.first_steps.counted if self._counter else None
            loaders = log.trained_on or [_METERED]
            log.empty_passes = max(self._empty_passes[loader] for loader in loaders)
            if self._ends_at is not None:
                unfinished = self._round - self._ends_at + 1
                log.returned, log.ended_early = log.rounds[-unfinished].start, True
                del log.rounds[-unfinished:]
            self._driver.deliver(log)

    def so_far(self) -> RankLog | None:
        """Returns the rounds that have ended, or None before there is one. Any thread may ask."""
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

    def _meters_of(self, pass_: Pass) -> list[Observer]:
        if pass_.loader or self._has_delivered:
            return [*self._held_meters()]
        return [self._metered, *self._held_meters()]

    def _round_began(self, evidence: Evidence, index: int, *, by_passes: bool = False) -> None:
        if self._evidence is not None and evidence < self._evidence:
            return
        if evidence != self._evidence:
            self._evidence, self._since, self._ends_at = evidence, self._clock(), None
        self._round = index
        if self._counter:
            self._counter.is_warming_up = index == 0
        if self._ends_at is None:
            self._driver.round_began(index, (evidence, by_passes))
            if self._is_last(index, (evidence, by_passes)):
                self._ends_at = index

    def _is_last(self, index: int, numbering: Numbering) -> bool:
        """All ranks end at the same round, or one would wait for the others forever."""
        limit = self._limit
        if not limit or (self._evidence == Evidence.METERED and not limit.ends_metered):
            return False
        between_chances = max(1, 2 ** index.bit_length() // 2 // _CHANCES_TO_END)
        if index <= limit.rounds or index % between_chances:
            return False
        is_due = self._clock() - self._since >= limit.seconds
        return self._driver.agree(("end", numbering, index), is_due)

    def _end_if_due(self) -> None:
        if self._ends_at is not None:
            self.deliver()
            # In a thread that only prefetches, it would leave the loop waiting.
            if threading.get_ident() == self._thread:
                raise CutShort


def _loader_name(pass_: Pass) -> str:
    if pass_.loader:
        return pass_.loader.description
    return _METERED if pass_.phase == TRAIN else pass_.phase


def _name_outer_loader(pass_: Pass) -> None:
    """Of nested loaders the outermost is counted, under the innermost's name or phase."""
    if not (pass_.outer and (outer := pass_.outer.loader)):
        return
    if pass_.loader is None:
        outer.phase = pass_.phase
    elif pass_.loader.dataset:
        outer.dataset, outer.description = pass_.loader.dataset, pass_.loader.description
