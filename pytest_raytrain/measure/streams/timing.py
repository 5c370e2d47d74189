"""Timing one long iteration, in stretches. Its consumer never pauses between them."""

import math
import multiprocessing
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from pytest_raytrain.measure.batches import (
    TimedPass,
    time_after_gpu,
    utilisation,
    wait_samples,
    with_step,
)
from pytest_raytrain.measure.events import Events, Pass
from pytest_raytrain.measure.instruments.gpu_use import allocations, forget_allocations
from pytest_raytrain.measure.streams.cuts import Backlogs, Cutter
from pytest_raytrain.model.accelerators import Step, step_seconds
from pytest_raytrain.model.stage_seconds import StageSeconds, add
from pytest_raytrain.process.clock import monotonic
from pytest_raytrain.ray_compat.datasets.timings import RayDataTimings, timing_datasets

# From a cut until its stretch is handed over. By then another thread has read the instruments.
_READING_S = 0.3


@dataclass(frozen=True)
class Stretch:
    timed: TimedPass
    backlogs: Backlogs
    """At its end."""
    rows_needed: int
    """About as many as a save would take."""
    longest_wait_s: float
    """Between two of its batches."""
    ran_out: bool = False


Stretches = Generator[Stretch | None]
"""None at the moment of each cut. The stretch that ended there follows."""


@dataclass
class _Tally:
    """The stretch that is running."""

    timings: RayDataTimings
    began: float
    rows: int = 0
    batches: int = 0
    steps_s: float = 0.0
    """What the emulated steps were due to take."""
    waits: list[float] = field(default_factory=list)
    _is_first: bool = True
    _earlier: StageSeconds = field(default_factory=dict)

    def cut(
        self, now: float, rows_needed: float, *, ran_out: bool = False
    ) -> Callable[[], Stretch]:
        """What it returns may wait for other processes."""
        rows, waits, seconds, is_first = self.rows, self.waits, now - self.began, self._is_first
        batches, steps_s, self.batches, self.steps_s = self.batches, self.steps_s, 0, 0.0
        self.began, self.rows, self.waits, self._is_first = now, 0, [], False
        totals, backlogs = self.timings.mark(), self.timings.backlogs()

        def stretch() -> Stretch:
            stage_s = add(totals(), self._earlier, -1)
            add(self._earlier, stage_s)
            samples = wait_samples(waits, from_the_start=is_first) | allocations()
            samples |= utilisation(steps_s, seconds)
            stage_s = with_step(stage_s, seconds, seconds - sum(waits))
            timed = TimedPass(rows, seconds, batches, samples, stage_s)
            longest_wait_s = max(waits[1:] if is_first else waits, default=0.0)
            return Stretch(timed, backlogs, math.ceil(rows_needed), longest_wait_s, ran_out)

        return stretch


def time_stream(
    make_batches: Callable[[], Iterable[Any]], step: Step, count: Callable[[Any], int] | None
) -> Stretches:
    one, cutter, ended, rows, catching_up = Pass(count=count), None, None, 0, True
    forget_allocations()
    with timing_datasets() as timings, ExitStack() as cleanup:
        cleanup.callback(timings.end_datasets)
        helpers, start = _helpers(), time_after_gpu()
        tally, batches = _Tally(timings, start), iter(make_batches())
        cleanup.callback(getattr(batches, "close", int))
        for steps, _ in enumerate(Events(monotonic).follow(batches, one)):
            arrived, waited = one.got - start, one.got - one.asked
            if ended and one.got - tally.began >= _READING_S:
                yield ended()
                ended = None
            tally.waits.append(waited if cutter else arrived)
            if cutter is None:
                making_s = timings.seconds_making_rows()
                may_hide = making_s is None and _may_make_ahead(helpers)
                cutter = Cutter(arrived, making_s, timings.block_s, may_hide_a_buffer=may_hide)
            elif cutter.cuts_before(arrived, waited):
                needed, catching_up = cutter.rows_needed(rows, arrived), False
                ended = tally.cut(time_after_gpu(), needed)
                cutter.follow_blocks(timings.block_s)
                yield None
            tally.rows += one.rows
            tally.batches += 1
            tally.steps_s += (step_s := step_seconds(step, one.rows))
            rows += one.rows
            # The steps that a late start has cost are skipped, unless the producer is behind
            # before that. Either way, what it made during the start is gone when the rounds begin.
            if steps * step_s >= arrived or (steps and waited >= step_s):
                catching_up = False
            if step_s and not catching_up:
                time.sleep(max(0.0, one.got + step_s - monotonic()))
        if ended:
            yield ended()
        needed = cutter.rows_needed(rows, one.got - start) if cutter else 0
        rest = tally.cut(one.got, needed, ran_out=True)
        yield None
        yield rest()


def _may_make_ahead(earlier_helpers: set[object]) -> bool:
    """That takes a thread or a process of the pipeline's own, or a cluster."""
    has_cluster = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    return has_cluster or not earlier_helpers.issuperset(_helpers())


def _helpers() -> set[object]:
    return {*threading.enumerate(), *multiprocessing.active_children()}
