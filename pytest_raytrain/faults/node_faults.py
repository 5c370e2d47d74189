"""The faults of a whole node. This imports little, since a preemption's own task loads it."""

import contextlib
import time
from dataclasses import dataclass
from typing import Any

import psutil
import ray

from pytest_raytrain.cluster.node_changes import NodeChanges
from pytest_raytrain.cluster.on_node import on_node
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.faults.plan import Fault
from pytest_raytrain.faults.timeline import Timeline
from pytest_raytrain.ray_compat import core
from pytest_raytrain.train.channel import Channel

_POLL_S, _NOTICE_POLLS = 0.05, 1200


@dataclass(frozen=True)
class NodeFaults:
    """A fault acts on the node of the worker that injects it, so it cannot hit another's node."""

    spared: set[str]
    changes: NodeChanges | None
    """This is None on an attached cluster, whose nodes we cannot replace."""

    def may_die(self) -> bool:
        return _this_node() not in self.spared

    def inject(self, fault: Fault, channel: Channel[Timeline]) -> None:
        if fault.kind == "preempt":
            self._preempt(channel, fault.seconds or 0)
        elif fault.kind == "kill_node":
            _kill_this_node()
        else:
            assert self.changes
            if fault.kind == "add_node":
                self.changes.add()
            else:
                self.changes.do_not_replace(_this_node())
                _kill_this_node()

    def _preempt(self, channel: Channel[Timeline], seconds: float) -> None:
        """Returns once notice is given. The channel owns the task, so it outlives this worker."""
        here = on_node(_this_node())

        def start(_: Timeline) -> None:
            task: Any = ray.remote(max_retries=0)(_drain_and_kill)
            task.options(**here).remote(self.changes, channel, seconds)

        channel.ask(start)
        for _ in range(_NOTICE_POLLS):
            if not channel.ask(Timeline.awaits_notice):
                return
            time.sleep(_POLL_S)
        raise RaytrainError("The task that was to drain the node did not start.")


def _drain_and_kill(
    changes: NodeChanges | None, channel: Channel[Timeline], seconds: float
) -> None:
    try:
        if changes:
            changes.mark_draining(_this_node())
        core.drain_node(_this_node(), seconds)
        channel.ask(Timeline.gave_notice, seconds)
        time.sleep(seconds)
        _kill_this_node()
    except Exception as error:
        channel.ask(Timeline.misfired, repr(error))


def _kill_this_node() -> None:
    """Kills the raylet first, so that it tells nobody about the deaths of its workers."""
    worker = psutil.Process()
    raylet = next((parent for parent in worker.parents() if parent.name() == "raylet"), None)
    if raylet is None:
        raise RaytrainError("There is no raylet among this worker's parents.")
    for process in [raylet, *raylet.children(recursive=True)]:
        if process != worker:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
    worker.kill()


def _this_node() -> str:
    return str(ray.get_runtime_context().get_node_id())
