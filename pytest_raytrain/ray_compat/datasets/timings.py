"""Ray Data's own timings. Importing this imports no Ray."""

import contextlib
import functools
import math
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from pytest_raytrain.model.stage_seconds import (
    AT_ONCE,
    BATCH,
    COLLATE,
    COPY,
    CPU,
    DRAWN,
    FETCH,
    FILLING,
    FORMAT,
    FUSED,
    ITERATOR,
    PLANNING,
    RUNNING,
    START_UP,
    STARTING,
    STARVED,
    YIELDED,
    Backlog,
    Span,
    StageSeconds,
    add,
    between_blocks,
    is_wall_time,
    most_at_once,
    shared_listing,
)
from pytest_raytrain.process.clock import monotonic, unix_time
from pytest_raytrain.process.importing import once_imported
from pytest_raytrain.process.pauses import with_missed
from pytest_raytrain.ray_compat.datasets.batches import ITERATE
from pytest_raytrain.ray_compat.datasets.consumer_cpu import ConsumerCpu
from pytest_raytrain.ray_compat.datasets.dataset_run import DatasetRun
from pytest_raytrain.ray_compat.datasets.device_copies import DeviceCopies
from pytest_raytrain.ray_compat.datasets.loads import flow_of, settings_of
from pytest_raytrain.ray_compat.datasets.observer import Listener, listening
from pytest_raytrain.ray_compat.datasets.operators import (
    block_costs,
    operator_backlogs,
    operator_kind,
)
from pytest_raytrain.ray_compat.datasets.sightings import post_from_this_worker
from pytest_raytrain.ray_compat.feature import Feature, if_told
from pytest_raytrain.ray_compat.waiting import get_within

_ITERATORS = "ray.data._internal.iterator"
OPERATORS = Feature("the stages of Ray Data's operators")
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
# So many of the blocks that were counted before may overlap the new ones.
_OVERLAPPING_BLOCKS = 8
_COPY = (ITERATOR, COPY)
_TIMERS = {
    "iter_get_s": (ITERATOR, FETCH),
    "iter_next_batch_s": (ITERATOR, BATCH),
    "iter_format_batch_s": (ITERATOR, FORMAT),
    "iter_collate_batch_s": (ITERATOR, COLLATE),
    "iter_finalize_batch_s": _COPY,
    "iter_initialize_s": STARVED,
    "iter_get_ref_bundles_s": STARVED,
    "iter_wait_s": STARVED,
    "iter_user_s": YIELDED,
}


@dataclass
class _Execution:
    planned: float
    """When the driver had made its plan and its read tasks, and tasks could start."""
    blocks: dict[str, list[Span]] = field(default_factory=dict)
    """When each was being made, by operator."""
    fused: dict[str, str] = field(default_factory=dict)
    """By operator, its name in the accounts. Only its blocks show which stages are timed apart."""
    seen: Counter[str] = field(default_factory=Counter)
    """By operator, how many of its blocks have been looked at."""
    counted: StageSeconds = field(default_factory=dict)
    """What the totals already hold of the time between them, and of the operators' flow."""


class _OwnTime:
    """Ray's clocks run on while a comparison has us suspended. A stage gets its share of that."""

    def __init__(self) -> None:
        self._since = with_missed(monotonic)
        self._seen: StageSeconds = {}
        self._totals: StageSeconds = {}

    def part(self) -> float:
        """Of the time since the last totals."""
        (then, before), (now, missed) = self._since, with_missed(monotonic)
        away = missed.seconds - before.seconds
        return (now - then) / (now - then + away) if away else 1.0

    def of(self, totals: StageSeconds) -> StageSeconds:
        part, self._since = self.part(), with_missed(monotonic)
        gained, self._seen = add(dict(totals), self._seen, -1), totals
        own = {name: part * value for name, value in gained.items() if is_wall_time(name)}
        return dict(add(self._totals, gained | own))


class RayDataTimings(Listener):
    """Follows the datasets that this process runs or iterates, whoever made them."""

    def __init__(self) -> None:
        self.paused = False
        """Meanwhile, datasets that start are not followed."""
        self.block_s = 0.0
        """What the slowest operator took for its latest block, when blocks were last counted."""
        self._lock = threading.RLock()
        self._spent: StageSeconds = {}
        self._counted: set[tuple[float, float]] = set()
        self._first_rows_at = math.inf
        self._runs: dict[DatasetRun, _Execution] = {}
        self._iterators: dict[int, Any] = {}
        self._coordinators: dict[Any, StageSeconds] = {}
        self._own_time = _OwnTime()
        self._copies = DeviceCopies()
        self._consumer_cpu = ConsumerCpu()

    def mark(self) -> Callable[[], StageSeconds]:
        """The totals at this moment. Only the call of what it returns waits for other processes."""
        with self._lock:
            self._count_running()
            totals = add(self._consumer_cpu.totals(), self._spent)
            for stats in self._iterators.values():
                add(totals, _timers(stats))
            if (copying_s := self._copies.seconds()) is not None:
                totals[_COPY] = copying_s
            totals = self._own_time.of(totals)
            asked = [
                (actor.__ray_call__.remote(_coordinator_totals), earlier)
                for actor, earlier in self._coordinators.items()
            ]

        @functools.cache
        def resolve() -> StageSeconds:
            found = dict(totals)
            for answer, earlier in asked:
                if (later := _get(answer)) is not None:
                    add(add(found, later), earlier, -1)
            return found

        return lambda: dict(resolve())

    def seconds_making_rows(self) -> float | None:
        """Since its first task with rows began, and the wait for workers. None if none has said."""
        with self._lock:
            self._count_running()
        seconds = unix_time() - self._first_rows_at
        if seconds <= 0:
            return None
        return (seconds + self._spent.get(STARTING, 0.0)) * self._own_time.part()

    def backlogs(self) -> dict[str, Backlog]:
        """Of each operator that makes rows, in the datasets that this process runs."""
        with self._lock:
            running = [run.executor for run in self._runs]
        return {
            name: found for executor in running for name, found in operator_backlogs(executor) or ()
        }

    @OPERATORS.or_else(None)
    def end_datasets(self) -> None:
        """Those that still run, because something holds their iterator."""
        with self._lock:
            running = [run.executor for run in self._runs]
        for executor in running:
            executor.shutdown(force=True)

    @OPERATORS.or_else(None)
    def starts(self, run: DatasetRun) -> None:
        if not self.paused:
            with self._lock:
                planned = unix_time()
                self._runs[run] = _Execution(planned)
                add(self._spent, dict.fromkeys([PLANNING, FILLING], planned - run.began_at))

    def ends(self, run: DatasetRun) -> None:
        with self._lock:
            if execution := self._runs.pop(run, None):
                add(self._spent, {RUNNING: unix_time() - run.began_at})
                self._count(run.executor, execution)

    @contextlib.contextmanager
    def following_iterators(self) -> Iterator[None]:
        """Ray's callbacks tell nothing of a dataset's consumer."""
        with (
            ITERATORS.around("whole", self._iterates),
            ITERATORS.around("split", self._iterates_a_split),
            COLLATING.around("iterate", self._collates),
        ):
            yield

    def _iterates(self, plain: Any, iterator: Any) -> Any:
        returned = plain(iterator)
        if not self.paused:
            stats = returned[1]
            self._consumer_cpu.follow_this_thread()
            with self._lock:
                if id(stats) not in self._iterators:  # A shard keeps its timers from pass to pass.
                    self._iterators[id(stats)] = stats
                    add(self._spent, _timers(stats), -1)
        return returned

    def _iterates_a_split(self, plain: Any, iterator: Any) -> Any:
        """A split dataset runs in an actor. One of its shards speaks for all."""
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
            timed["_collate_fn"] = self._consumer_cpu.timed(collate, threads)
        if copy := options.get("_finalize_fn"):
            timed["_finalize_fn"] = self._copies.timed(copy)
        if timed:
            begin_untimed = iterable.iterator_gen
            begin_timed = plain(iterator, **(options | timed)).iterator_gen

            def batches() -> Iterator[Any]:
                yield from begin_untimed() if self.paused else begin_timed()

            iterable.iterator_gen = batches
        return iterable

    def _count_running(self) -> None:
        for run, execution in list(self._runs.items()):
            self._count(run.executor, execution)
        latest = [
            spans[-1]
            for execution in list(self._runs.values())
            for name, spans in execution.blocks.items()
            if spans and operator_kind(name) != START_UP
        ]
        self.block_s = self._own_time.part() * max((b - a for a, b in latest), default=0.0)

    @OPERATORS.or_else(None)
    def _count(self, executor: Any, execution: _Execution) -> None:
        named, totals = Counter[str](), StageSeconds()
        for operator in executor._topology:
            if type(operator).__name__ == "LimitOperator":
                continue  # It passes on its input's blocks, with the time that made them.
            for title, blocks in operator.get_stats().items():
                if not operator.name.startswith(title):  # A shuffle's `map`, or its `reduce`.
                    own = operator.name.rpartition("->")[2]
                    title = title if title.startswith(own) else f"{own} {title}"
                names = [_numbered(name, named) for name in title.split("->")]
                unseen = blocks[execution.seen[names[-1]] :]
                execution.seen[names[-1]] += len(unseen)
                new_blocks = self._count_blocks(execution, names, unseen)
                if fused := execution.fused.get(names[-1]):
                    add(self._spent, settings_of(executor, operator, fused) or {}, new_blocks)
                    totals |= flow_of(executor, operator, fused) or {}
        totals |= between_blocks(execution.planned, list(execution.blocks.values()))
        spans = execution.blocks.items()
        totals |= shared_listing(
            {name: own for name, own in spans if operator_kind(name) == START_UP}
        )
        totals = execution.counted | totals  # What Ray did not answer this time stays as it was.
        add(add(self._spent, totals), execution.counted, -1)
        execution.counted = totals

    def _count_blocks(self, execution: _Execution, names: list[str], blocks: list[Any]) -> int:
        """Returns how many of them had not been counted before."""
        spans = execution.blocks.setdefault(names[-1], [])
        earlier, costs, count = len(spans), StageSeconds(), 0
        for stats in filter(None, (block.exec_stats for block in blocks)):
            if (span := (stats.start_time_s, stats.end_time_s)) in self._counted:
                continue
            self._counted.add(span)
            costs, count = block_costs(names, stats), count + 1
            fused = execution.fused[names[-1]] = FUSED.join(name for _, name in costs)
            add(self._spent, costs | {(CPU, fused): stats.cpu_time_s or 0.0})
            # Ray 2.55 has only each machine's own clock.
            if start := if_told(stats, "start_unix_time_s"):
                spans.append((start, start + sum(costs.values())))
                if operator_kind(names[-1]) != START_UP:
                    self._first_rows_at = min(self._first_rows_at, start)
        if spans[earlier:]:
            tasks = most_at_once(spans[max(0, earlier - _OVERLAPPING_BLOCKS) :])
            add(self._spent, {(AT_ONCE, f"{tasks} {name}"): 1 for _, name in costs})
        return count


def _numbered(name: str, named: Counter[str]) -> str:
    named[name] += 1
    return name if named[name] == 1 else f"{name} #{named[name]}"


def _timers(stats: Any) -> StageSeconds:
    found: StageSeconds = {DRAWN: _rows_drawn(stats) or 0}
    for timer, account in _TIMERS.items():
        add(found, {account: timer_seconds(stats, timer) or 0.0})
    return found


@ITERATORS.or_else(None)
def _rows_drawn(stats: Any) -> int | None:
    rows: int | None = if_told(stats, "iter_rows_total")
    return rows


@ITERATORS.or_else(None)
def timer_seconds(stats: Any, timer: str) -> float:
    return float(getattr(stats, timer).get())


@ITERATORS.or_else(None)
def _get(answer: Any) -> StageSeconds:
    totals: StageSeconds = get_within(answer, _ANSWER_S)
    return totals


@contextlib.contextmanager
def timing_datasets() -> Iterator[RayDataTimings]:
    timings = RayDataTimings()
    with listening(timings), once_imported("ray.data", timings.following_iterators):
        yield timings


def _coordinator_totals(coordinator: Any) -> StageSeconds:
    """In the actor of a split dataset, which is followed from the first call until it ends."""
    if not hasattr(coordinator, "raytrain_timings"):
        post_from_this_worker()
        coordinator.raytrain_patches = contextlib.ExitStack()
        coordinator.raytrain_timings = coordinator.raytrain_patches.enter_context(timing_datasets())
    totals: StageSeconds = coordinator.raytrain_timings.mark()()
    return totals
