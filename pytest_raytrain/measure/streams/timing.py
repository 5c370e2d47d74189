"""Times one long iteration in stretches, between which its consumer never pauses."""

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
    batches_from,
    time_after_gpu,
    utilisation,
    wait_samples,
    with_step,
)
from pytest_raytrain.measure.counting.work import Counts, StreamCounter
from pytest_raytrain.measure.cuts import Cutter
from pytest_raytrain.measure.events import Events, Pass
from pytest_raytrain.measure.instruments.gpu_use import allocations, forget_allocations
from pytest_raytrain.measure.streams.steadiness import Backlogs
from pytest_raytrain.model.accelerators import Step, step_seconds
from pytest_raytrain.model.stage_seconds import Mark, StageTotals
from pytest_raytrain.process.clock import monotonic
from pytest_raytrain.ray_compat.datasets.timings import timing_datasets

# A stretch is handed over this long after its cut, once another thread has read the instruments.
_READING_S = 0.3


@dataclass(frozen=True)
class Stretch:
    """The part of an iteration between two cuts, with the backlogs at its end."""

    timed: TimedPass
    backlogs: Backlogs
    longest_wait_s: float
    ran_out: bool = False


Stretches = Generator[Stretch | None]
"""It yields None at the moment of each cut, and a little later the stretch that ended there."""


@dataclass
class _Tally:
    """The stretch that is running, with the state of Ray Data as it began."""

    began: float
    mark: Mark
    backlogs: Backlogs
    is_first: bool = False
    rows: int = 0
    batches: int = 0
    emulated_steps_s: float = 0.0
    waits: list[float] = field(default_factory=list)
    counts: Counts | None = None

    def take_counts(self, counter: StreamCounter) -> None:
        if self.is_first:
            self.counts = counter.finish()

    def stretch_until(self, following: "_Tally", *, ran_out: bool = False) -> Stretch:
        """This may wait for other processes."""
        seconds, totals = following.began - self.began, following.mark().minus(self.mark())
        totals = with_step(totals, seconds, stepping_s=seconds - sum(self.waits))
        samples = wait_samples(self.waits, from_the_start=self.is_first) | allocations()
        samples |= utilisation(self.emulated_steps_s, seconds)
        timed = TimedPass(
            self.rows,
            seconds,
            self.batches,
            samples=samples,
            stage_totals=totals,
            counts=self.counts,
        )
        longest_wait_s = max(self.waits[1:] if self.is_first else self.waits, default=0.0)
        return Stretch(timed, following.backlogs, longest_wait_s, ran_out=ran_out)


def time_stream(
    make_batches: Callable[[], Iterable[Any]], step: Step, count: Callable[[Any], int] | None
) -> Stretches:
    pass_, cutter, ended, catching_up = Pass(count=count), None, None, True
    forget_allocations()
    counter = StreamCounter()
    with timing_datasets() as timings, counter.counting(), ExitStack() as cleanup:
        cleanup.callback(timings.end_datasets)
        helpers, start = _helpers(), time_after_gpu()
        tally = _Tally(start, mark=StageTotals, backlogs={}, is_first=True)
        batches = iter(batches_from(make_batches))
        if hasattr(batches, "close"):
            cleanup.callback(batches.close)
        for steps, batch in enumerate(Events(monotonic).follow(batches, pass_)):
            counter.batch_ready(batch, pass_.rows)
            arrived, waited = pass_.got - start, pass_.got - pass_.asked
            is_cut = cutter is not None and cutter.cuts_before(arrived, waited)
            if ended and (is_cut or pass_.got - tally.began >= _READING_S):
                yield ended.stretch_until(tally)
                ended = None
            tally.waits.append(waited if cutter else arrived)
            if cutter is None:
                making_s = timings.seconds_making_rows()
                may_hide = making_s is None and _may_make_ahead(helpers)
                cutter = Cutter(arrived, making_s, timings.block_s, may_hide_a_buffer=may_hide)
            elif is_cut:
                tally.take_counts(counter)
                ended, tally = tally, _Tally(time_after_gpu(), timings.mark(), timings.backlogs())
                catching_up = False
                cutter.follow_blocks(timings.block_s)
                yield None
            tally.rows += pass_.rows
            tally.batches += 1
            tally.emulated_steps_s += (step_s := step_seconds(step, pass_.rows))
            # The steps that a late start has cost are skipped, unless the producer is behind
            # before that. Either way, what it made during the start is gone when the rounds begin.
            if steps * step_s >= arrived or (steps and waited >= step_s):
                catching_up = False
            if step_s and not catching_up:
                time.sleep(max(0.0, pass_.got + step_s - monotonic()))
        if ended:
            yield ended.stretch_until(tally)
        tally.take_counts(counter)
        end = _Tally(pass_.got, timings.mark(), timings.backlogs())
        yield None
        yield tally.stretch_until(end, ran_out=True)


def _may_make_ahead(earlier_helpers: set[object]) -> bool:
    """To work ahead, a pipeline needs a thread or a process of its own, or a cluster."""
    has_cluster = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    return has_cluster or not earlier_helpers.issuperset(_helpers())


def _helpers() -> set[object]:
    return {*threading.enumerate(), *multiprocessing.active_children()}
