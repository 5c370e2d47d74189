"""Ray Data's own timings, through its private API. tests/test_stages.py fails when that moves.

A figure that cannot be had costs that figure, never the round.
"""

import contextlib
import functools
import sys
import threading
import time
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

from pytest_raytrain.measure.spent import (
    ITERATOR,
    PREPROCESS,
    READ,
    RUNNING,
    STARVED,
    YIELDED,
    Spent,
    add,
)

_ANSWER_S = 10
_READERS = ("Read", "ListFiles", "Download", "Partition")
_TIMERS = {
    "iter_get_s": (ITERATOR, "fetch"),
    "iter_next_batch_s": (ITERATOR, "batch"),
    "iter_format_batch_s": (ITERATOR, "format"),
    "iter_collate_batch_s": (ITERATOR, "collate"),
    "iter_finalize_batch_s": (ITERATOR, "copy to device"),
    "iter_initialize_s": STARVED,
    "iter_get_ref_bundles_s": STARVED,
    "iter_wait_s": STARVED,
    "iter_user_s": YIELDED,
}


class Tap:
    """Follows the datasets that this process runs or iterates, whoever made them."""

    def __init__(self) -> None:
        self.paused = False
        """Meanwhile, datasets that start are not followed."""
        self._lock = threading.RLock()
        self._spent: Spent = {}
        self._counted: set[tuple[float, float]] = set()
        # Weak, since Ray ends a pass that was broken off when its executor is collected.
        self._executors: weakref.WeakKeyDictionary[Any, float] = weakref.WeakKeyDictionary()
        self._iterators: dict[int, Any] = {}
        self._coordinators: dict[Any, Spent] = {}

    def mark(self) -> Callable[[], Spent]:
        """The totals at this moment. Only the call of what it returns waits for other processes."""
        with self._lock:
            for executor in list(self._executors):
                self._count(executor)
            totals = dict(self._spent)
            for stats in self._iterators.values():
                add(totals, _timers(stats))
            asked = [
                (actor.__ray_call__.remote(_coordinator_totals), earlier)
                for actor, earlier in self._coordinators.items()
            ]

        def resolve() -> Spent:
            found = dict(totals)
            for answer, earlier in asked:
                with contextlib.suppress(Exception):
                    add(add(found, _get(answer)), earlier, -1)
            return found

        return resolve

    def starts(self, executor: Any) -> None:
        if not self.paused:
            # Or operators that Ray fuses into one task would have one time between them.
            executor._data_context.per_stage_map_timing = True
            with self._lock:
                self._executors[executor] = time.perf_counter()

    def ends(self, executor: Any) -> None:
        with self._lock:
            if (start := self._executors.pop(executor, None)) is not None:
                add(self._spent, {RUNNING: time.perf_counter() - start})
                self._count(executor)

    def iterates(self, iterator: Any, stats: Any) -> None:
        if self.paused:
            return
        with self._lock:
            if id(stats) not in self._iterators:  # A shard keeps its timers from pass to pass.
                self._iterators[id(stats)] = stats
                add(self._spent, _timers(stats), -1)
        # A split dataset runs in an actor. One of its shards speaks for all.
        actor = getattr(iterator, "_coord_actor", None)
        if actor and iterator._output_split_idx == 0 and actor not in self._coordinators:
            earlier = _get(actor.__ray_call__.remote(_coordinator_totals))
            with self._lock:
                self._coordinators[actor] = earlier

    def _count(self, executor: Any) -> None:
        with contextlib.suppress(Exception):
            named: Counter[str] = Counter()
            for operator in executor._topology:
                if type(operator).__name__ == "LimitOperator":
                    continue  # It passes on its input's blocks, with the time that made them.
                for title, blocks in operator.get_stats().items():
                    if not operator.name.startswith(title):  # A shuffle's `map`, or its `reduce`.
                        own = operator.name.rpartition("->")[2]
                        title = title if title.startswith(own) else f"{own} {title}"
                    names = [_numbered(name, named) for name in title.split("->")]
                    for stats in filter(None, (block.exec_stats for block in list(blocks))):
                        if (span := (stats.start_time_s, stats.end_time_s)) not in self._counted:
                            self._counted.add(span)
                            add(self._spent, block_costs(names, stats))


def block_costs(names: Sequence[str], stats: Any) -> Spent:
    """One block's time, by the operators that were fused to make it."""
    whole = (stats.wall_time_s or 0.0) + (getattr(stats, "block_ser_time_s", None) or 0.0)
    parts = list(getattr(stats, "stage_time_s", None) or ())
    # Whether Ray adds this step, and with what number, depends on the cluster.
    names = [name for name in names if not name.startswith("SplitBlocks(")]
    if len(parts) < len(names):
        kind = READ if all(name.startswith(_READERS) for name in names[:1] + names[-1:]) else None
        return {(kind or PREPROCESS, "->".join(names)): whole}
    # The last also gets the steps that have no name, and the storing of the block.
    own = parts[: len(names) - 1]
    return {
        (READ if name.startswith(_READERS) else PREPROCESS, name): seconds
        for name, seconds in zip(names, [*own, whole - sum(own)], strict=True)
    }


def _numbered(name: str, named: Counter[str]) -> str:
    named[name] += 1
    return name if named[name] == 1 else f"{name} #{named[name]}"


def _timers(stats: Any) -> Spent:
    found: Spent = {}
    for timer, account in _TIMERS.items():
        with contextlib.suppress(AttributeError):
            add(found, {account: float(getattr(stats, timer).get())})
    return found


def _get(answer: Any) -> Spent:
    totals: Spent = sys.modules["ray"].get(answer, timeout=_ANSWER_S)
    return totals


@contextlib.contextmanager
def tapped() -> Iterator[Tap]:
    """Imports nothing new: without Ray Data there is nothing to follow."""
    tap = Tap()
    with contextlib.ExitStack() as stack:
        if "ray.data" in sys.modules:
            with contextlib.suppress(ImportError, AttributeError):
                for patch in _patches(tap):
                    stack.enter_context(patch)
        yield tap


def _patches(tap: Tap) -> Iterator[contextlib.AbstractContextManager[Any]]:
    from ray.data._internal.execution.streaming_executor import StreamingExecutor

    yield _hearing(StreamingExecutor, "execute", before=tap.starts)
    yield _hearing(StreamingExecutor, "shutdown", after=lambda executor, _: tap.ends(executor))

    from ray.data._internal.iterator.iterator_impl import DataIteratorImpl
    from ray.data._internal.iterator.stream_split_iterator import StreamSplitDataIterator

    for cls in (DataIteratorImpl, StreamSplitDataIterator):
        yield _hearing(cls, "_to_ref_bundle_iterator", after=lambda a, b: tap.iterates(a, b[1]))


def _hearing(
    cls: type,
    name: str,
    before: Callable[[Any], None] = lambda _: None,
    after: Callable[[Any, Any], None] = lambda *_: None,
) -> contextlib.AbstractContextManager[Any]:
    plain = getattr(cls, name)

    @functools.wraps(plain)
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        with contextlib.suppress(Exception):
            before(self)
        value = plain(self, *args, **kwargs)
        with contextlib.suppress(Exception):
            after(self, value)
        return value

    return mock.patch.object(cls, name, method)


def _coordinator_totals(coordinator: Any) -> Spent:
    """In the actor of a split dataset, which is followed from the first call until it ends."""
    if not hasattr(coordinator, "raytrain_tap"):
        coordinator.raytrain_patches = contextlib.ExitStack()
        coordinator.raytrain_tap = coordinator.raytrain_patches.enter_context(tapped())
    totals: Spent = coordinator.raytrain_tap.mark()()
    return totals
