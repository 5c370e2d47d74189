"""Follows a job's writes while they run, and can end the job in their midst."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from pytest_raytrain.process.clock import monotonic
from pytest_raytrain.process.importing import once_imported
from pytest_raytrain.process.unwinding import CutShort
from pytest_raytrain.ray_compat.datasets.dataset_run import PLANS, DatasetRun
from pytest_raytrain.ray_compat.datasets.mail import MAIL
from pytest_raytrain.ray_compat.datasets.observer import CALLBACKS, Listener, listening
from pytest_raytrain.ray_compat.datasets.tallies import TALLIES, CountBlock
from pytest_raytrain.ray_compat.datasets.writes import WRITES
from pytest_raytrain.ray_compat.feature import Feature

_LOGICAL = "ray.data._internal.logical.operators"
RUNNING_WRITES = Feature(
    "throughput.job(steady=True)",
    materialized=f"{_LOGICAL}.input_data_operator:InputData",
    all_to_all=f"{_LOGICAL}.all_to_all_operator:AbstractAllToAll",
    join=f"{_LOGICAL}.join_operator:Join",
    zip=f"{_LOGICAL}.n_ary_operator:Zip",
)
_FINISHING_S, _POLL_S = 60, 0.1
_ENDED = "The measurement has enough rounds, and has ended the job."


def can_follow_writes() -> bool:
    features = (CALLBACKS, PLANS, MAIL, TALLIES, WRITES, RUNNING_WRITES)
    return all(feature.works for feature in features)


class RunningWrites(Listener):
    def __init__(
        self,
        on_written: Callable[[int], object],
        on_write: Callable[[str | None], object],
        count_written: CountBlock | None = None,
    ) -> None:
        """Before each write, `on_write` hears what must end before that can write any row."""
        self.count_written = count_written
        self._on_written, self._on_write = on_written, on_write
        self._has_ended = self._has_run_without_writing = False
        self._running: dict[DatasetRun, tuple[int, int]] = {}
        """Each has the write tasks that had finished at the last look, and the rows of those."""

    @contextmanager
    def following(self) -> Iterator[None]:
        hook = partial(WRITES.around, "write", self._write)
        with listening(self), once_imported("ray.data", hook):
            yield

    def end(self) -> None:
        """Ends the job, from any thread. Each dataset that it asks then raises `CutShort`."""
        for run in list(self._running):
            if run.write:
                _let_write_tasks_finish(run.executor)
        self._has_ended = True
        for run in list(self._running):
            _abandon(run.executor)

    def plans(self, run: DatasetRun) -> None:
        if self._has_ended:
            raise CutShort

    def starts(self, run: DatasetRun) -> None:
        self._running[run] = (0, 0)

    @RUNNING_WRITES.or_else(None)
    def steps(self, run: DatasetRun) -> None:
        if self._has_ended:  # It may have started just as the others were ended.
            run.executor._output_node[1].mark_finished(CutShort())
        elif run.write and run in self._running:
            finished = run.executor._output_node[0].metrics.num_tasks_finished
            if finished > self._running[run][0]:
                run.write.update()
                self._tell(run, finished)

    def ends(self, run: DatasetRun) -> None:
        if run.write and not self._has_ended:
            self._tell(run, 0)
        self._has_run_without_writing |= run.write is None
        self._running.pop(run, None)

    def _tell(self, run: DatasetRun, finished: int) -> None:
        assert run.write
        told, self._running[run] = self._running[run][1], (finished, run.write.counted)
        self._on_written(run.write.counted - told)

    def _write(self, plain: Any, dataset: Any, datasink: Any, **options: Any) -> None:
        self._on_write(self._earlier_work(dataset))
        if self._has_ended:
            raise CutShort
        try:
            plain(dataset, datasink, **options)
        except CutShort:
            # Ray tells a sink only of ordinary errors, and a table format must abort its commit.
            datasink.on_write_failed(RuntimeError(_ENDED))
            raise

    @RUNNING_WRITES.or_else(None)
    def _earlier_work(self, dataset: Any) -> str | None:
        barriers = (RUNNING_WRITES.all_to_all, RUNNING_WRITES.join, RUNNING_WRITES.zip)
        for operator in dataset._logical_plan.dag.post_order_iter():
            if isinstance(operator, RUNNING_WRITES.materialized) and self._has_run_without_writing:
                return "what it materialises"
            # RandomizeBlocks only changes the order of the blocks as they are listed.
            if isinstance(operator, barriers) and type(operator).__name__ != "RandomizeBlocks":
                for upstream in operator.post_order_iter():
                    if isinstance(upstream, PLANS.users_map):
                        return f"{upstream.name}, which feeds {operator.name},"
        return None


@RUNNING_WRITES.or_else(None)
def _abandon(executor: Any) -> None:
    if executor is None:  # It has ended meanwhile.
        return
    # Without an exception, a dataset that was shut down would seem to have run to its end.
    executor._output_node[1].mark_finished(CutShort())
    executor.shutdown(force=True)


@RUNNING_WRITES.or_else(None)
def _let_write_tasks_finish(executor: Any) -> None:
    """Lets no further write task begin. One that was cancelled would leave half a file behind."""
    if executor is None:
        return
    write, end = executor._output_node[0], monotonic() + _FINISHING_S
    if write.can_add_input:
        write.can_add_input = lambda: False
    # The executor's thread may be submitting one at this very moment.
    time.sleep(_POLL_S)
    while executor.is_alive() and write.num_active_tasks() and monotonic() < end:
        time.sleep(_POLL_S)
