"""Timing one long iteration, in stretches. Its consumer never pauses between them."""

import math
import time
from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from pytest_raytrain.measure.batches import TimedPass, clock, wait_samples, with_step
from pytest_raytrain.measure.events import Events, Pass
from pytest_raytrain.measure.instruments.gpu_use import allocations, forget_allocations
from pytest_raytrain.measure.streams.cuts import Cutter
from pytest_raytrain.model.stage_seconds import StageSeconds, add
from pytest_raytrain.ray_compat.data_timings import RayDataTimings, timing_datasets

# From a cut until its stretch is handed over. By then another thread has read the instruments.
_READING_S = 0.3


@dataclass(frozen=True)
class Stretch:
    timed: TimedPass
    rows_needed: int | None = None
    """Only where the stream ran out in this stretch: about as many as a save would take."""


Stretches = Generator[Stretch | None]
"""None at the moment of each cut. The stretch that ended there follows."""


@dataclass
class _Tally:
    """The stretch that is running."""

    timings: RayDataTimings
    began: float
    rows: int = 0
    batches: int = 0
    waits: list[float] = field(default_factory=list)
    _is_first: bool = True
    _earlier: StageSeconds = field(default_factory=dict)

    def cut(self, now: float) -> Callable[[], TimedPass]:
        """What it returns may wait for other processes."""
        rows, waits, seconds, is_first = self.rows, self.waits, now - self.began, self._is_first
        batches, self.batches = self.batches, 0
        self.began, self.rows, self.waits, self._is_first = now, 0, [], False
        totals = self.timings.mark()

        def timed() -> TimedPass:
            stage_s = add(totals(), self._earlier, -1)
            add(self._earlier, stage_s)
            samples = wait_samples(waits, from_the_start=is_first) | allocations()
            stage_s = with_step(stage_s, seconds, seconds - sum(waits))
            return TimedPass(rows, seconds, batches, samples, stage_s)

        return timed


def time_stream(
    make_batches: Callable[[], Iterable[Any]], step_s: float, count: Callable[[Any], int] | None
) -> Stretches:
    one, cutter, ended, rows, catching_up = Pass(count=count), None, None, 0, True
    forget_allocations()
    with timing_datasets() as timings, ExitStack() as cleanup:
        cleanup.callback(timings.end_datasets)
        start = clock()
        tally, batches = _Tally(timings, start), iter(make_batches())
        cleanup.callback(getattr(batches, "close", int))
        for steps, _ in enumerate(Events(clock).follow(batches, one)):
            arrived, waited = one.got - start, one.got - one.asked
            if ended and one.got - tally.began >= _READING_S:
                yield Stretch(ended())
                ended = None
            tally.waits.append(waited if cutter else arrived)
            if cutter is None:
                cutter = Cutter(arrived, timings.seconds_making_rows())
            elif cutter.cuts_before(arrived, waited):
                ended, catching_up = tally.cut(one.got), False
                yield None
            tally.rows += one.rows
            tally.batches += 1
            rows += one.rows
            # The steps that a late start has cost are skipped, unless the producer is behind
            # before that. Either way, what it made during the start is gone when the rounds begin.
            if steps * step_s >= arrived or (steps and waited >= step_s):
                catching_up = False
            if step_s and not catching_up:
                time.sleep(max(0.0, one.got + step_s - clock()))
        if ended:
            yield Stretch(ended())
        rest = tally.cut(one.got)
        yield None
        yield Stretch(rest(), math.ceil(cutter.rows_needed(rows, one.got - start)) if cutter else 0)
