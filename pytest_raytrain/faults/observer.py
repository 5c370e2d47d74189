"""A train worker's side of a fit under faults: it records batches and fires the faults due."""

import itertools
import time
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

import ray
import ray.train

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.faults import kills
from pytest_raytrain.faults.node_faults import NodeFaults
from pytest_raytrain.faults.plan import FATAL, NODE_LOSSES, STORE, Fault
from pytest_raytrain.faults.timeline import RankProgress, Timeline, Worker
from pytest_raytrain.measure.events import TRAIN, Observer, Pass
from pytest_raytrain.measure.ranks.metered import OVERLAP
from pytest_raytrain.process.clock import monotonic
from pytest_raytrain.ray_compat.train import (
    Report,
    around_reports,
    hearing_checkpoints,
    wait_for_uploads,
)
from pytest_raytrain.train.channel import Channel

# The wait ends after five seconds, since an asynchronous upload may take any time.
_POLL_S, _REPORT_POLLS = 0.02, 250


@contextmanager
def injecting(channel: Channel[Timeline], nodes: NodeFaults | None) -> Iterator[Observer]:
    context = ray.get_runtime_context()
    worker = Worker(str(context.get_placement_group_id()), ray.train.get_context().get_world_rank())
    observer = FaultObserver(channel, worker, nodes)
    with around_reports(observer.report), hearing_checkpoints(observer.opened):
        yield observer
    observer.finish(wait_for_uploads)


class FaultObserver(Observer):
    def __init__(
        self, channel: Channel[Timeline], worker: Worker, nodes: NodeFaults | None
    ) -> None:
        self._channel, self._worker, self._nodes = channel, worker, nodes
        self._node_may_die = bool(nodes and nodes.may_die())
        self._first_step: int | None = None
        self._to_come: dict[int, Fault] = {}
        self._steps = self._passes = self._reports = 0
        self._open_pass: Pass | None = None
        self._pass_numbers: dict[Pass, int] = {}
        self._other_passes: dict[Pass, int | None] = {}
        """Each open pass of another phase has the step that it interrupted, if any."""
        self._productive_s = self._waited_s = 0.0
        self._working_since: float | None = None
        self._straggling: dict[int, Iterator[float]] = {}
        """Each straggle fault has the delays that are still to come, one for each step."""
        channel.ask(Timeline.began, worker)

    def pass_began(self, pass_: Pass) -> None:
        if pass_.phase != TRAIN:
            self._other_passes[pass_] = self._pause()
            return
        self._stop_clock()
        if self._first_step is None:
            self._first_step, self._to_come = self._channel.ask(Timeline.first_asked, self._worker)
        self._open_pass, self._pass_numbers[pass_] = pass_, self._passes
        self._passes += 1
        self._channel.tell(Timeline.began_pass, self._worker)

    def batch_ready(self, pass_: Pass, batch: Any) -> None:
        if pass_.phase != TRAIN:
            return
        self._waited_s += pass_.got - pass_.asked
        if self._open_pass is not pass_:
            raise RaytrainError(OVERLAP)
        self._fire_due()
        ids = None if pass_.row_ids is None else ids_in(batch, pass_.row_ids)
        self._channel.tell(Timeline.drew, self._worker, pass_.rows, ids)
        self._steps += 1
        self._working_since = monotonic()

    def step_done(self, pass_: Pass, seconds: float) -> None:
        if pass_.phase == TRAIN:
            self._stop_clock()

    def pass_ended(self, pass_: Pass, *, ran_out: bool) -> None:
        if pass_.phase != TRAIN:
            self._resume(self._other_passes.pop(pass_))
            return
        number = self._pass_numbers.pop(pass_)
        if ran_out:
            self._channel.tell(Timeline.ran_out, self._worker, number)
        if self._open_pass is pass_:
            self._stop_clock()
            self._open_pass = None

    def block_timed(self, name: str) -> AbstractContextManager[None]:
        return self._unproductive() if name.startswith("checkpoint") else nullcontext()

    def opened(self, checkpoint: Any, download_s: float) -> None:
        self._channel.ask(Timeline.opened, self._worker, checkpoint.path, download_s)

    def report(self, has_checkpoint: bool, report: Report) -> None:
        with self._unproductive():
            # This waits, so that the timeline has all the checkpoint's rows before the checkpoint.
            self._channel.ask(Timeline.reported, self._worker, self._progress())
            is_torn = has_checkpoint and any(
                fault.kind == "kill_during_checkpoint" and self._claim(number)
                for number, fault in self._due()
            )
            start = monotonic()
            report(partial(self._carry_out, kills.tear_checkpoint) if is_torn else None)
            if has_checkpoint:
                self._channel.tell(Timeline.was_blocked, self._worker, monotonic() - start)
            self._reports += 1

    def finish(self, wait_for_uploads: Callable[[], object] | None = None) -> None:
        self._stop_clock()
        start = monotonic()
        if wait_for_uploads:
            wait_for_uploads()
        self._channel.ask(Timeline.returned, self._worker, self._progress(), monotonic() - start)

    def _fire_due(self) -> None:
        for number, fault in self._due():
            if fault.kind in ("kill_data_task", *STORE):
                self._channel.ask(Timeline.arm, number)
                del self._to_come[number]
            elif fault.kind == "kill_during_checkpoint" or not self._claim(number):
                continue
            elif fault.kind == "straggle":
                self._straggling[number] = itertools.repeat(fault.seconds or 0, fault.steps or 0)
            elif fault.kind == "raise_error":
                raise fault.error or RuntimeError(f"Injected by train_faults.{fault}")
            elif fault.kind == "kill_worker":
                self._carry_out(kills.die)
            else:
                assert self._nodes
                self._carry_out(self._nodes.inject, fault, self._channel)
        for number, delays in self._straggling.items():
            if delay := next(delays, 0):
                time.sleep(delay)
                self._channel.tell(Timeline.lasted, number)

    def _carry_out(self, inject: Callable[..., None], *args: Any) -> None:
        try:
            inject(*args)
        except Exception as error:
            # The restart that follows must not pass for this fault's.
            self._channel.ask(Timeline.misfired, repr(error))
            raise

    def _due(self) -> list[tuple[int, Fault]]:
        return [(number, fault) for number, fault in self._to_come.items() if self._is_due(fault)]

    def _is_due(self, fault: Fault) -> bool:
        if fault.step > (self._first_step or 0) + self._steps:
            return False
        if fault.kind in NODE_LOSSES:
            return self._node_may_die
        return (fault.rank or 0) == self._worker.rank

    def _claim(self, number: int) -> bool:
        if self._to_come[number].kind in FATAL:
            self._let_reports_arrive()
        is_granted = self._channel.ask(Timeline.claim, number, self._worker)
        if is_granted is not None:
            del self._to_come[number]
        return bool(is_granted)

    def _let_reports_arrive(self) -> None:
        """Waits, so that the moment of Ray Train's next poll does not choose the checkpoint."""
        for _ in range(_REPORT_POLLS):
            if not self._channel.ask(Timeline.awaits_reports, self._worker, self._reports):
                return
            time.sleep(_POLL_S)

    def _progress(self) -> RankProgress:
        return RankProgress(
            steps=self._steps,
            passes=self._passes,
            mid_pass=self._open_pass is not None,
            productive_s=self._productive_s,
            waited_s=self._waited_s,
        )

    def _stop_clock(self) -> None:
        if self._working_since is not None:
            self._productive_s += monotonic() - self._working_since
            self._working_since = None

    def _pause(self) -> int | None:
        """Stops the clock of productive time, and returns the step that this interrupts, if any."""
        step = self._steps if self._working_since is not None else None
        self._stop_clock()
        return step

    def _resume(self, step: int | None) -> None:
        if step == self._steps and self._open_pass is not None:
            self._working_since = monotonic()

    @contextmanager
    def _unproductive(self) -> Iterator[None]:
        step = self._pause()
        try:
            yield
        finally:
            self._resume(step)


def ids_in(batch: Any, row_ids: str | Callable[[Any], Any]) -> list[Hashable]:
    """Returns the ids as plain values, since two tensors of the same id are different keys."""
    try:
        column = batch[row_ids] if isinstance(row_ids, str) else row_ids(batch)
    except (LookupError, TypeError) as error:
        raise RaytrainError(f"row_ids= finds no ids in a train batch: {error!r}.") from error
    ids = _plain(column)
    if not isinstance(ids, tuple):
        raise RaytrainError(f"row_ids= must give an id for each row, not {column!r:.80}.")
    return list(ids)


def _plain(value: Any) -> Any:
    for method in ("to_pylist", "tolist"):
        if hasattr(value, method):
            value = getattr(value, method)()
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        return value
    return tuple(item if type(item) in (int, str) else _plain(item) for item in value)
