"""Keeps the stage totals of all the datasets that this process runs or iterates."""

import contextlib
import functools
import math
import threading
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pytest_raytrain.model.stage_seconds import (
    BATCH,
    COLLATE,
    COPY,
    FETCH,
    FORMAT,
    ITERATOR,
    RUNNING,
    STARTING,
    STARVED,
    YIELDED,
    Backlog,
    Mark,
    PhaseTotals,
    Span,
    Stage,
    StageSeconds,
    StageTotals,
    add,
)
from pytest_raytrain.process.clock import monotonic, unix_time
from pytest_raytrain.process.importing import once_imported
from pytest_raytrain.process.pauses import with_missed
from pytest_raytrain.ray_compat.datasets.batches import ITERATE
from pytest_raytrain.ray_compat.datasets.blocks import OPERATORS, BlockTimes
from pytest_raytrain.ray_compat.datasets.consumer import ConsumerTimes
from pytest_raytrain.ray_compat.datasets.dataset_run import PLANS, DatasetRun
from pytest_raytrain.ray_compat.datasets.observer import Listener, listening
from pytest_raytrain.ray_compat.datasets.operators import operator_backlogs
from pytest_raytrain.ray_compat.datasets.sightings import post_from_this_worker
from pytest_raytrain.ray_compat.feature import Feature, if_told
from pytest_raytrain.ray_compat.waiting import get_within

_ITERATORS = "ray.data._internal.iterator"
ITERATORS = Feature(
    "the stages of Ray Data's iterators, and of split datasets",
    whole=f"{_ITERATORS}.iterator_impl:DataIteratorImpl._to_ref_bundle_iterator",
    split=f"{_ITERATORS}.stream_split_iterator:StreamSplitDataIterator._to_ref_bundle_iterator",
)
COLLATING = Feature(
    "the CPU time of a collate function, and the real time of a copy to the device",
    iterate=ITERATE,
    threads="ray.data._internal.block_batching.iter_batches:DEFAULT_FORMAT_THREADPOOL_NUM_WORKERS",
)

_ANSWER_S = 10
_TIMERS = {
    "iter_get_s": Stage(ITERATOR, FETCH),
    "iter_next_batch_s": Stage(ITERATOR, BATCH),
    "iter_format_batch_s": Stage(ITERATOR, FORMAT),
    "iter_collate_batch_s": Stage(ITERATOR, COLLATE),
    "iter_finalize_batch_s": Stage(ITERATOR, COPY),
    "iter_initialize_s": STARVED,
    "iter_get_ref_bundles_s": STARVED,
    "iter_wait_s": STARVED,
    "iter_user_s": YIELDED,
}


class _WithoutSuspensions:
    """Ray's clocks run on while a comparison has us suspended, so each stage loses its share."""

    def __init__(self) -> None:
        self._since = with_missed(monotonic)
        self._seen = self._totals = StageTotals()

    def part(self) -> float:
        """Returns the part of the time since the last totals in which this process ran."""
        (then, before), (now, missed) = self._since, with_missed(monotonic)
        away = missed.seconds - before.seconds
        return (now - then) / (now - then + away) if away else 1.0

    def of(self, totals: StageTotals) -> StageTotals:
        part, self._since = self.part(), with_missed(monotonic)
        gained, self._seen = totals.minus(self._seen), totals
        self._totals = self._totals.plus(gained.with_wall_time_scaled(part))
        return self._totals


class RayDataTimings(Listener):
    def __init__(self) -> None:
        self.paused = False
        """Datasets that start while this is set are not followed."""
        self.block_s = 0.0
        """The slowest operator took this long for the latest block that has been counted."""
        self._lock = threading.RLock()
        self._ended = StageTotals()
        self._running: dict[DatasetRun, BlockTimes] = {}
        self._running_since = 0.0
        """Datasets may overlap, so their time is counted from when the first of them began."""
        self._datasets, self._have_overlapped = 0, False
        self._phases = StageTotals()
        self._counted_blocks: set[Span] = set()
        self._first_rows_at = math.inf
        self._iterators: dict[int, tuple[Any, StageTotals]] = {}
        self._coordinators: dict[Any, StageTotals] = {}
        """Each iterator and each coordinator has the totals that it had when it was first seen."""
        self._consumer, self._awake = ConsumerTimes(), _WithoutSuspensions()

    def mark(self) -> Mark:
        with self._lock:
            totals = self._consumer.totals().plus(self._totals_of_datasets())
            for stats, earlier in self._iterators.values():
                totals = totals.plus(_timers(stats).minus(earlier))
            # Ray times only the call that queues a copy to a GPU.
            if (copying_s := self._consumer.copying_s()) is not None:
                totals = totals.with_seconds({Stage(ITERATOR, COPY): copying_s})
            totals = self._awake.of(totals)
            asked = [
                (actor.__ray_call__.remote(_coordinator_totals), earlier)
                for actor, earlier in self._coordinators.items()
            ]

        @functools.cache
        def with_coordinators() -> StageTotals:
            whole = totals
            for answer, earlier in asked:
                if (later := _get(answer)) is not None:
                    whole = whole.plus(later).minus(earlier)
            return whole

        return with_coordinators

    def totals_of_a_call(self) -> StageTotals:
        """Returns the totals of code that runs whole datasets, with the phases of those."""
        with self._lock:
            mark, phases, ran_s = self.mark(), self._phases.phases, self._ended.seconds_of(RUNNING)
            # The phases of datasets that overlap would add up to more than their time.
            has_path = ran_s and not (self._running or self._have_overlapped)
        totals = mark()
        if self._datasets > 1:
            # The rows that were drawn from one dataset say nothing of those that another made.
            totals = replace(totals, rows_drawn=0)
        if not has_path:
            return totals
        awake = min(1.0, totals.seconds_of(RUNNING) / ran_s)
        phases = {key: PhaseTotals().plus(phase, times=awake) for key, phase in phases.items()}
        return replace(totals, phases=phases)

    def seconds_making_rows(self) -> float | None:
        """Returns the wait for workers plus the time since the first rows were begun, if known."""
        with self._lock:
            starting_s = self._totals_of_datasets().seconds_of(STARTING)
        seconds = unix_time() - self._first_rows_at
        return (seconds + starting_s) * self._awake.part() if seconds > 0 else None

    def backlogs(self) -> dict[str, Backlog]:
        """Returns the backlog of each running operator that makes rows."""
        backlogs: dict[str, Backlog] = {}
        for executor in self._executors():
            backlogs |= operator_backlogs(executor) or {}
        return backlogs

    @OPERATORS.or_else(None)
    def end_datasets(self) -> None:
        """Ends the datasets that still run because something holds their iterator."""
        for executor in self._executors():
            executor.shutdown(force=True)

    def starts(self, run: DatasetRun) -> None:
        if not self.paused:
            with self._lock:
                self._datasets += 1
                if self._running:
                    self._have_overlapped = True
                else:
                    self._running_since = run.began_at
                self._running[run] = BlockTimes(run.executor, run.began_at, self._counted_blocks)

    def ends(self, run: DatasetRun) -> None:
        with self._lock:
            if blocks := self._running.pop(run, None):
                self._ended = self._ended.plus(self._count(blocks))
                self._phases = self._phases.plus(StageTotals(phases=blocks.phases() or {}))
                if not self._running:
                    self._ended = self._ended.plus(self._time_running())

    @contextlib.contextmanager
    def following_iterators(self) -> Iterator[None]:
        """Ray's callbacks tell nothing of a dataset's consumer, so this patches its iterators."""
        with (
            ITERATORS.around("whole", self._iterates_a_whole),
            ITERATORS.around("split", self._iterates_a_split),
            COLLATING.around("iterate", self._collates),
        ):
            yield

    def _iterates_a_whole(self, plain: Any, iterator: Any) -> Any:
        """`count()` draws its answer from an iterator, but is no consumer of the rows."""
        return plain(iterator) if _is_of_a_count(iterator) else self._iterates(plain, iterator)

    def _iterates(self, plain: Any, iterator: Any) -> Any:
        returned = plain(iterator)
        if not self.paused:
            stats = returned[1]
            self._consumer.follow_this_thread()
            with self._lock:
                # A shard keeps its timers from pass to pass.
                self._iterators.setdefault(id(stats), (stats, _timers(stats)))
        return returned

    def _iterates_a_split(self, plain: Any, iterator: Any) -> Any:
        """A split dataset runs in a coordinating actor, which only the first shard asks."""
        returned, actor = self._iterates(plain, iterator), iterator._coord_actor
        if iterator._output_split_idx == 0 and not (self.paused or actor in self._coordinators):
            earlier = _get(actor.__ray_call__.remote(_coordinator_totals))
            if earlier is not None:
                with self._lock:
                    self._coordinators[actor] = earlier
        return returned

    def _collates(self, plain: Any, iterator: Any, **options: Any) -> Any:
        iterable, timed = plain(iterator, **options), {}
        if collate := options.get("_collate_fn"):
            threads = min(COLLATING.threads, options.get("prefetch_batches", 1))
            timed["_collate_fn"] = self._consumer.timed_collate(collate, threads)
        if copy := options.get("_finalize_fn"):
            timed["_finalize_fn"] = self._consumer.timed_copy(copy)
        if timed:
            begin_untimed = iterable.iterator_gen
            begin_timed = plain(iterator, **(options | timed)).iterator_gen

            def batches() -> Iterator[Any]:
                yield from begin_untimed() if self.paused else begin_timed()

            iterable.iterator_gen = batches
        return iterable

    def _executors(self) -> list[Any]:
        with self._lock:
            return [run.executor for run in self._running]

    def _totals_of_datasets(self) -> StageTotals:
        totals, latest = self._ended, []
        if self._running:
            totals = totals.plus(self._time_running())
        for blocks in list(self._running.values()):
            totals = totals.plus(self._count(blocks))
            latest += [spans[-1] for spans in blocks.spans_of_rows()]
        self.block_s = self._awake.part() * max((end - start for start, end in latest), default=0.0)
        return totals

    def _time_running(self) -> StageTotals:
        return StageTotals(seconds={RUNNING: unix_time() - self._running_since})

    def _count(self, blocks: BlockTimes) -> StageTotals:
        totals = blocks.totals()
        for spans in blocks.spans_of_rows():
            self._first_rows_at = min(self._first_rows_at, min(spans)[0])
        return totals


@PLANS.or_else(False)
def _is_of_a_count(iterator: Any) -> bool:
    return isinstance(iterator._base_dataset._logical_plan.dag, PLANS.count)


def _timers(stats: Any) -> StageTotals:
    seconds: StageSeconds = {}
    for timer, stage in _TIMERS.items():
        add(seconds, {stage: timer_seconds(stats, timer) or 0.0})
    return StageTotals(seconds=seconds, rows_drawn=_rows_drawn(stats))


@ITERATORS.or_else(0)
def _rows_drawn(stats: Any) -> int:
    return if_told(stats, "iter_rows_total") or 0


@ITERATORS.or_else(None)
def timer_seconds(stats: Any, timer: str) -> float:
    return float(getattr(stats, timer).get())


@ITERATORS.or_else(None)
def _get(answer: Any) -> StageTotals:
    totals: StageTotals = get_within(answer, _ANSWER_S)
    return totals


@contextlib.contextmanager
def timing_datasets() -> Iterator[RayDataTimings]:
    timings = RayDataTimings()
    with listening(timings), once_imported("ray.data", timings.following_iterators):
        yield timings


def _coordinator_totals(coordinator: Any) -> StageTotals:
    """Runs in the actor of a split dataset, which is followed from the first call until it ends."""
    if not hasattr(coordinator, "raytrain_timings"):
        post_from_this_worker()
        coordinator.raytrain_patches = contextlib.ExitStack()
        coordinator.raytrain_timings = coordinator.raytrain_patches.enter_context(timing_datasets())
    totals: StageTotals = coordinator.raytrain_timings.mark()()
    return totals
