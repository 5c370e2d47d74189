"""Measures one long Ray Data job as a stream, whose batches are what its write tasks wrote."""

import contextvars
import queue
import threading
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import replace
from functools import partial

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.measure.jobs import Count, block_counter, check_connected, is_dataset
from pytest_raytrain.measure.loop import Source
from pytest_raytrain.measure.sources import Setup
from pytest_raytrain.measure.streams.rounds import Flow, stream
from pytest_raytrain.measure.streams.timing import Stretch, Stretches, time_stream
from pytest_raytrain.model.measurement import FIRST_BATCH, STARTUP
from pytest_raytrain.model.stage_seconds import STEP, WAITED
from pytest_raytrain.process.unwinding import cut_thread_short, until_cut_short
from pytest_raytrain.ray_compat.datasets.running_writes import (
    RunningWrites,
    can_follow_writes,
)
from pytest_raytrain.ray_compat.datasets.writes import write_nowhere

_WHOLE = "To measure whole runs with their start, pass steady=False."
JOB_FLOW = Flow(noun="job", start=STARTUP, alternative=_WHOLE, has_consumer=False)
_ENDING_S = 30


def steady_job(fn: Callable[[], object], count: Count, setup: Setup) -> Source:
    check_connected()
    check_steady_count(count)
    check_followed()
    return stream(partial(stretches_of_job, partial(_written, fn, count)), setup, JOB_FLOW)


def check_steady_count(count: Count) -> None:
    if not (count is None or callable(count)):
        raise RaytrainError(
            "A steady job is ended before it has read all its input, so its count= is a function "
            f"of a batch that it writes, and not {count!r}. {_WHOLE}"
        )


def check_followed() -> None:
    if not can_follow_writes():
        raise RaytrainError(f"This release of Ray cannot be followed while it writes. {_WHOLE}")


def refusal_of(earlier_work: str) -> RaytrainError:
    return RaytrainError(
        f"The job writes its first row only once {earlier_work} has ended, so no round would "
        f"hold that work. If it is not to count, do it before the job. {_WHOLE}"
    )


def stretches_of_job(written: Callable[[], Iterable[int]]) -> Stretches:
    """`written` gives the rows of each write task as it ends."""
    with closing(time_stream(written, step=0, count=int)) as stretches:
        for stretch in stretches:
            yield _without_consumer(stretch) if stretch else None


def _without_consumer(stretch: Stretch) -> Stretch:
    timed = stretch.timed
    samples = {STARTUP: timed.samples[FIRST_BATCH]} if FIRST_BATCH in timed.samples else {}
    totals = timed.stage_totals.with_seconds({STEP: 0.0, WAITED: timed.seconds})
    return replace(
        stretch, timed=replace(timed, batches=None, samples=samples, stage_totals=totals)
    )


def _written(fn: Callable[[], object], count: Count) -> Generator[int]:
    """The job runs in a thread, since a write returns only at its end."""
    # None says that the job has returned.
    news: queue.SimpleQueue[int | BaseException | None] = queue.SimpleQueue()

    def refuse_earlier_work(earlier_work: str | None) -> None:
        if earlier_work:
            news.put(refusal_of(earlier_work))
            writes.end()

    def run() -> None:
        try:
            with until_cut_short():
                if is_dataset(returned := fn()) and not has_written.is_set():
                    write_nowhere(returned)
        except BaseException as error:
            news.put(error)
        news.put(None)

    def on_written(rows: int) -> None:
        has_written.set()
        news.put(rows)

    has_written = threading.Event()
    writes = RunningWrites(on_written, refuse_earlier_work, block_counter(count))
    job = threading.Thread(target=contextvars.copy_context().run, args=[run], daemon=True)
    with writes.following():
        job.start()
        try:
            while (item := news.get()) is not None:
                if isinstance(item, BaseException):
                    raise item
                check_followed()
                if item:
                    yield item
        finally:
            writes.end()
            _await_end(job)
    check_followed()
    if not has_written.is_set():
        raise RaytrainError(
            "The job neither wrote through Ray Data nor returned a Dataset, so it has no rows to "
            "cut into rounds. For batches that it draws itself, use throughput.stream."
        )


def _await_end(job: threading.Thread) -> None:
    """The job ends by itself in a write, but may be at other work between two writes."""
    job.join(_ENDING_S)
    if job.is_alive():
        cut_thread_short(job)
        job.join(_ENDING_S)
    if job.is_alive():
        raise RaytrainError(
            f"The job had enough rounds, but did not end in {2 * _ENDING_S:g} s, and is still "
            f"running. {_WHOLE}"
        )
