"""A train worker's side of a fit under faults: tells what it draws, and fires what is due."""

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
from pytest_raytrain.measure.metered import OVERLAP
from pytest_raytrain.process.clock import monotonic
from pytest_raytrain.ray_compat.train import (
    Report,
    around_reports,
    hearing_checkpoints,
    wait_for_uploads,
)
from pytest_raytrain.train.channel import Channel

# Five seconds in all: an asynchronous upload may well be cut short.
_POLL_S, _REPORT_POLLS = 0.02, 250


@contextmanager
def injecting(channel: Channel[Timeline], nodes: NodeFaults | None) -> Iterator[Observer]:
    context = ray.get_runtime_context()
    who = Worker(str(context.get_placement_group_id()), ray.train.get_context().get_world_rank())
    observer = FaultObserver(channel, who, nodes)
    with around_reports(observer.report), hearing_checkpoints(observer.opened):
        yield observer
    observer.finish(wait_for_uploads)


class FaultObserver(Observer):
    def __init__(self, channel: Channel[Timeline], who: Worker, nodes: NodeFaults | None) -> None:
        self._channel, self._who, self._nodes = channel, who, nodes
        self._node_may_die = bool(nodes and nodes.may_die())
        self._first_step: int | None = None
        self._to_come: dict[int, Fault] = {}
        self._steps = self._passes = self._reports = 0
        self._open_pass: Pass | None = None
        self._numbers: dict[Pass, int] = {}
        self._other_passes: dict[Pass, int | None] = {}
        self._productive_s = self._waited_s = 0.0
        self._working_since: float | None = None
        self._straggling: dict[int, Iterator[float]] = {}
        """By fault: the delays still to come, one a step."""
        channel.ask(Timeline.began, who)

    def pass_began(self, one: Pass) -> None:
        if one.phase != TRAIN:
            self._other_passes[one] = self._pause()
            return
        self._rest()
        if self._first_step is None:
            self._first_step, self._to_come = self._channel.ask(Timeline.ready, self._who)
        self._open_pass, self._numbers[one] = one, self._passes
        self._passes += 1
        self._channel.tell(Timeline.began_pass, self._who)

    def batch_ready(self, one: Pass, batch: Any) -> None:
        if one.phase != TRAIN:
            return
        self._waited_s += one.got - one.asked
        if self._open_pass is not one:
            raise RaytrainError(OVERLAP)
        self._fire_due()
        ids = None if one.row_ids is None else ids_in(batch, one.row_ids)
        self._channel.tell(Timeline.drew, self._who, one.rows, ids)
        self._steps += 1
        self._working_since = monotonic()

    def step_done(self, one: Pass, seconds: float) -> None:
        if one.phase == TRAIN:
            self._rest()

    def pass_ended(self, one: Pass, *, ran_out: bool) -> None:
        if one.phase != TRAIN:
            self._resume(self._other_passes.pop(one))
            return
        number = self._numbers.pop(one)
        if ran_out:
            self._channel.tell(Timeline.ran_out, self._who, number)
        if self._open_pass is one:
            self._rest()
            self._open_pass = None

    def block_timed(self, name: str) -> AbstractContextManager[None]:
        return self._unproductive() if name.startswith("checkpoint") else nullcontext()

    def opened(self, checkpoint: Any, download_s: float) -> None:
        self._channel.ask(Timeline.opened, self._who, checkpoint.path, download_s)

    def report(self, has_checkpoint: bool, report: Report) -> None:
        with self._unproductive():
            # Waits, so that every row which the checkpoint has learnt is in the ledger before it.
            self._channel.ask(Timeline.reported, self._who, self._mark())
            torn = has_checkpoint and any(
                fault.kind == "kill_during_checkpoint" and self._claim(number)
                for number, fault in self._due()
            )
            start = monotonic()
            report(partial(self._carry_out, kills.tear_checkpoint) if torn else None)
            if has_checkpoint:
                self._channel.tell(Timeline.was_blocked, self._who, monotonic() - start)
            self._reports += 1

    def finish(self, wait_for_uploads: Callable[[], object] = int) -> None:
        self._rest()
        start = monotonic()
        wait_for_uploads()
        self._channel.ask(Timeline.returned, self._who, self._mark(), monotonic() - start)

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
                arguments = (self._channel, fault.seconds) if fault.kind == "preempt" else ()
                self._carry_out(getattr(self._nodes, fault.kind), *arguments)
        for number, delays in self._straggling.items():
            if delay := next(delays, 0):
                time.sleep(delay)
                self._channel.tell(Timeline.lasted, number)

    def _carry_out(self, fault: Callable[..., None], *args: Any) -> None:
        try:
            fault(*args)
        except Exception as error:
            # The restart that follows must not pass for this fault's.
            self._channel.ask(Timeline.misfired, repr(error))
            raise

    def _due(self) -> list[tuple[int, Fault]]:
        step = (self._first_step or 0) + self._steps
        return [
            (number, fault)
            for number, fault in self._to_come.items()
            if fault.step <= step
            and (
                self._node_may_die
                if fault.kind in NODE_LOSSES
                else (fault.rank or 0) == self._who.rank
            )
        ]

    def _claim(self, number: int) -> bool:
        if self._to_come[number].kind in FATAL:
            self._let_reports_arrive()
        granted = self._channel.ask(Timeline.claim, number, self._who)
        if granted is not None:
            del self._to_come[number]
        return bool(granted)

    def _let_reports_arrive(self) -> None:
        """Or Ray Train's next poll would decide which checkpoint the restart gets."""
        for _ in range(_REPORT_POLLS):
            if not self._channel.ask(Timeline.awaits_reports, self._who, self._reports):
                return
            time.sleep(_POLL_S)

    def _mark(self) -> RankProgress:
        mid_pass = self._open_pass is not None
        return RankProgress(self._steps, self._passes, mid_pass, self._productive_s, self._waited_s)

    def _rest(self) -> None:
        if self._working_since is not None:
            self._productive_s += monotonic() - self._working_since
            self._working_since = None

    def _pause(self) -> int | None:
        """The step that is interrupted, if any."""
        step = self._steps if self._working_since is not None else None
        self._rest()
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
    """As plain values: a tensor of one id does not equal another as a key."""
    try:
        found = batch[row_ids] if isinstance(row_ids, str) else row_ids(batch)
    except (LookupError, TypeError) as error:
        raise RaytrainError(f"row_ids= finds no ids in a train batch: {error!r}.") from error
    ids = _plain(found)
    if not isinstance(ids, tuple):
        raise RaytrainError(f"row_ids= must give an id for each row, not {found!r:.80}.")
    return list(ids)


def _plain(value: Any) -> Any:
    for method in ("to_pylist", "tolist"):
        if hasattr(value, method):
            value = getattr(value, method)()
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        return value
    return tuple(item if type(item) in (int, str) else _plain(item) for item in value)
