"""Following a job's writes while they run, and ending it in their midst."""

import sys
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from pytest_raytrain.process.clock import monotonic
from pytest_raytrain.process.unwinding import cut_short
from pytest_raytrain.ray_compat.data_writes import written_in
from pytest_raytrain.ray_compat.feature import Feature

_LOGICAL = "ray.data._internal.logical.operators"
RUNNING_WRITES = Feature(
    "throughput.job(steady=True)",
    write="ray.data:Dataset.write_datasink",
    materialize="ray.data:Dataset.materialize",
    next="ray.data._internal.execution.streaming_executor:_ClosingIterator.get_next",
    users_map=f"{_LOGICAL}.map_operator:AbstractUDFMap",
    all_to_all=f"{_LOGICAL}.all_to_all_operator:AbstractAllToAll",
    join=f"{_LOGICAL}.join_operator:Join",
    zip=f"{_LOGICAL}.n_ary_operator:Zip",
)
_FINISHING_S, _POLL_S = 60, 0.1
_ENDED = "The measurement has enough rounds, and has ended the job."


class Write(NamedTuple):
    """One that is about to begin."""

    earlier_work: str | None
    """What must end before it can write any row."""
    replaces_remote_data: bool


class JobEndedError(Exception):
    """It is an Exception, so that Ray tells the sink of a failure and commits nothing."""


class _Unlogged(BaseException):
    """It carries the end past Ray's handler that logs any Exception as a bug of Ray's."""


class RunningWrites:
    def __init__(
        self,
        on_written: Callable[[int], object],
        on_write: Callable[[Write], object],
        *,
        counted: bool = False,
    ) -> None:
        self._on_written, self._on_write = on_written, on_write
        self._counted, self._has_ended = counted, False
        self._executors: weakref.WeakSet[Any] = weakref.WeakSet()
        self._materialized: set[int] = set()
        """The ids of the logical operators that stand for what the job has materialised."""

    @contextmanager
    def following(self) -> Iterator[None]:
        with (
            RUNNING_WRITES.around("write", self._write),
            RUNNING_WRITES.around("materialize", self._materialize),
            RUNNING_WRITES.around("next", self._next),
        ):
            yield

    def end(self) -> None:
        """From any thread. The job's code is left through `cut_short`."""
        for executor in filter(_is_write, list(self._executors)):
            _let_write_tasks_finish(executor)
        self._has_ended = True
        for executor in list(self._executors):
            executor.shutdown(force=True)

    def _write(self, plain: Any, dataset: Any, datasink: Any, **options: Any) -> None:
        earlier_work = self._earlier_work(dataset._logical_plan.dag)
        self._on_write(Write(earlier_work, _replaces_remote_data(datasink)))
        try:
            if not self._has_ended:
                plain(dataset, datasink, **options)
        except Exception:
            if not self._has_ended:
                raise
        if self._has_ended:
            cut_short()

    def _materialize(self, plain: Any, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            materialized = plain(dataset, *args, **kwargs)
        except _Unlogged:
            raise JobEndedError(_ENDED) from None
        source = materialized._logical_plan.dag
        self._materialized.add(id(source))
        weakref.finalize(source, self._materialized.discard, id(source))
        return materialized

    def _next(self, plain: Any, iterator: Any, *args: Any, **kwargs: Any) -> Any:
        executor = iterator._executor
        self._executors.add(executor)
        is_write = _is_write(executor)
        if self._has_ended:
            executor.shutdown(force=True)
        try:
            bundle = plain(iterator, *args, **kwargs)
        finally:
            # A dataset that was shut down seems to have run to its end.
            if self._has_ended:
                raise _Unlogged if is_write else JobEndedError(_ENDED)
        if is_write:
            self._on_written(written_in(bundle, counted=self._counted))
        return bundle

    def _earlier_work(self, last: Any) -> str | None:
        barriers = (RUNNING_WRITES.all_to_all, RUNNING_WRITES.join, RUNNING_WRITES.zip)
        for operator in last.post_order_iter():
            if id(operator) in self._materialized:
                return "what it materialises"
            # This one only changes the order of the blocks as they are listed.
            if isinstance(operator, barriers) and type(operator).__name__ != "RandomizeBlocks":
                for upstream in operator.post_order_iter():
                    if isinstance(upstream, RUNNING_WRITES.users_map):
                        return f"{upstream.name}, which feeds {operator.name},"
        return None


def _replaces_remote_data(datasink: Any) -> bool:
    modes = (getattr(datasink, name, "") for name in ("mode", "_mode"))
    # Ray wraps a filesystem in one that retries.
    filesystem = getattr(datasink, "filesystem", None)
    filesystem = getattr(filesystem, "unwrap", lambda: filesystem)()
    is_local = getattr(filesystem, "type_name", None) == "local"
    return not is_local and any("overwrite" in str(mode).lower() for mode in modes)


def _is_write(executor: Any) -> bool:
    return bool(executor._output_node[0].name.rpartition("->")[2] == "Write")


def _let_write_tasks_finish(executor: Any) -> None:
    """No further one begins. One that was cancelled would leave half a file behind."""
    write, end = executor._output_node[0], monotonic() + _FINISHING_S
    write.can_add_input = lambda: False
    # The executor's thread may be submitting one at this very moment.
    time.sleep(_POLL_S)
    while executor.is_alive() and write.num_active_tasks() and monotonic() < end:
        time.sleep(_POLL_S)


def write_nowhere(dataset: Any) -> None:
    """It runs the dataset as a write would, and keeps none of its blocks."""

    class Nowhere(sys.modules["ray.data"].Datasink):  # type: ignore[misc]
        def write(self, blocks: Iterator[Any], ctx: object) -> None:
            for _ in blocks:
                pass

    dataset.write_datasink(Nowhere())
