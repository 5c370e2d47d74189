"""A meter that hears of a pass only once its phase is known, with the times that it had."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.measure.events import TRAIN, Loader, Observer, Pass
from pytest_raytrain.measure.ranks.meter import Timings
from pytest_raytrain.measure.ranks.rank_log import RankLog
from pytest_raytrain.measure.ranks.unmetered.cuts import Agree, CuttingMeter
from pytest_raytrain.measure.ranks.unmetered.phases import FoundPass, Phases
from pytest_raytrain.model.stage_seconds import StageSeconds
from pytest_raytrain.process.cuda import GpuSpan

Mark = Callable[[], StageSeconds]

CHOOSE = (
    "Wrap the batches that it trains on in metered(), as in metered(loader) or "
    'metered(zip(a, b)), or wrap the others in metered(loader, phase="val").'
)


@dataclass
class _Marks:
    """Ray Data's totals, as they stood when the pass that is being heard began."""

    timings: Timings
    earlier: Mark | None = None
    paused: bool = False

    def mark(self) -> Mark:
        return self.earlier or self.timings.mark()


class HeldMeter(Observer):
    """Not safe for several threads at once."""

    def __init__(
        self,
        phases: Phases,
        clock: Callable[[], float],
        on_round: Callable[[int, bool], object],
        timings: Timings,
        agree: Agree,
    ) -> None:
        self._phases, self._clock, self._marks = phases, clock, _Marks(timings)
        self._then: float | None = None
        """The time of the timed block's start or end that the meter is hearing of."""
        self._meter = CuttingMeter(self._meter_clock, on_round, self._marks, agree)
        self._thread = threading.get_ident()
        self._held: deque[tuple[FoundPass | None, Callable[[], object]]] = deque()
        self._passes: dict[Pass, tuple[FoundPass, Pass]] = {}
        """With the copy that the meter gets."""
        self._trouble: str | None = None

    def first_batch_ready(self, one: Pass, mark: Mark | None) -> None:
        """In place of `pass_began`, since what a loader is shows only with its first batch."""
        found = FoundPass(one.loader) if one.loader else FoundPass(Loader(""), one.phase)
        self._passes[one] = found, Pass()
        self._hold(one, self._meter.pass_began, mark)
        self.batch_ready(one, None, mark)

    def batch_ready(self, one: Pass, batch: Any, mark: Mark | None = None) -> None:
        if one.loader:
            self._phases.drew(self._passes[one][0])
        self._hold(one, partial(self._meter.batch_ready, batch=None), mark)

    def step_done(self, one: Pass, seconds: float) -> None:
        self._hold(one, partial(self._meter.step_done, seconds=seconds))

    def pass_ended(self, one: Pass, *, ran_out: bool) -> None:
        self._hold(one, partial(self._meter.pass_ended, ran_out=ran_out))
        self._passes.pop(one)[0].has_ended = True

    def stepped(self) -> None:
        self._phases.stepped()
        self._release()

    @contextmanager
    def block_timed(self, name: str) -> Iterator[None]:
        on_gpu = GpuSpan.begin()
        block = self._meter.block_timed(name, on_gpu)
        self._hold_block(block.__enter__)
        yield
        if on_gpu:
            on_gpu.end()
        self._hold_block(partial(block.__exit__, None, None, None))

    def finish(self) -> RankLog:
        self._phases.finish()
        self._release()
        return self._described(self._meter.finish())

    def so_far(self) -> Callable[[], RankLog]:
        resolve = self._meter.so_far()
        return lambda: self._described(resolve())

    def _described(self, log: RankLog) -> RankLog:
        phases = self._phases
        log.trained_on = list(phases.trained_on)
        log.left_out = [one for one in phases.left_out if one not in phases.trained_on]
        log.trouble = _cannot_tell(phases.doubt) if phases.doubt else self._trouble
        return log

    def _meter_clock(self) -> float:
        return self._clock() if self._then is None else self._then

    def _hold(self, one: Pass, hear: Callable[[Pass], None], mark: Mark | None = None) -> None:
        (found, own), state = self._passes[one], (one.asked, one.got, one.lag_s, one.rows)

        def tell() -> None:
            assert found.phase
            own.phase, (own.asked, own.got, own.lag_s, own.rows) = found.phase, state
            self._marks.earlier = mark
            if found.phase == TRAIN and found.loader.uncountable:
                self._trouble = found.loader.uncountable
            try:
                hear(own)
            except RaytrainError:
                self._trouble = _cannot_tell(f"Two passes over {found.loader.description} overlap")
            self._marks.earlier = None

        self._held.append((found, tell))
        self._release()

    def _hold_block(self, hear: Callable[[], object]) -> None:
        now = self._clock()

        def tell() -> None:
            self._then = now
            hear()
            self._then = None

        if threading.get_ident() == self._thread:
            self._held.append((None, tell))
            self._release()
        else:  # The meter sees by the thread that it takes none of the round's time.
            tell()

    def _release(self) -> None:
        while self._held and (self._held[0][0] is None or self._held[0][0].phase):
            self._held.popleft()[1]()


def _cannot_tell(why: str) -> str:
    return f"Cannot tell which rows the train function trains on. {why}. {CHOOSE}"
