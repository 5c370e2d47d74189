"""The faults of a whole node. Light to import, since a preemption runs in a task of its own."""

import contextlib
import os
import signal
import time
from dataclasses import dataclass
from typing import Any

import psutil
import ray

from pytest_raytrain.cluster.node_changes import NodeChanges
from pytest_raytrain.cluster.on_node import on_node
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.faults.timeline import Timeline
from pytest_raytrain.ray_compat import core
from pytest_raytrain.train.channel import Channel

_POLL_S, _NOTICE_POLLS = 0.05, 1200


@dataclass(frozen=True)
class NodeFaults:
    """Each acts on the node of the worker that calls it, so none can hit a stranger."""

    spared: list[str]
    changes: NodeChanges | None
    """None on an attached cluster."""

    def may_die(self) -> bool:
        return _own_node() not in self.spared

    def kill_node(self) -> None:
        """The raylet first, so that it tells nobody about its workers."""
        own = psutil.Process()
        raylet = next((parent for parent in own.parents() if parent.name() == "raylet"), None)
        if raylet is None:
            raise RaytrainError("There is no raylet among this worker's parents.")
        for process in [raylet, *raylet.children(recursive=True)]:
            if process != own:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
        os.kill(own.pid, signal.SIGKILL)

    def lose_node(self) -> None:
        assert self.changes
        self.changes.do_not_replace(_own_node())
        self.kill_node()

    def add_node(self) -> None:
        assert self.changes
        self.changes.add()

    def preempt(self, channel: Channel[Timeline], seconds: float) -> None:
        """Returns once notice is given. The channel owns the task, so it outlives this worker."""
        here = on_node(_own_node())

        def start(_: Timeline) -> None:
            task: Any = ray.remote(max_retries=0)(_drain_and_kill)
            task.options(**here).remote(self, channel, seconds)

        channel.ask(start)
        for _ in range(_NOTICE_POLLS):
            if not channel.ask(Timeline.awaits_notice):
                return
            time.sleep(_POLL_S)
        raise RaytrainError("The task that was to drain the node did not start.")


def _drain_and_kill(faults: NodeFaults, channel: Channel[Timeline], seconds: float) -> None:
    try:
        if faults.changes:
            faults.changes.mark_draining(_own_node())
        core.drain_node(_own_node(), seconds)
        channel.ask(Timeline.gave_notice, seconds)
        time.sleep(seconds)
        faults.kill_node()
    except Exception as error:
        channel.ask(Timeline.misfired, repr(error))


def _own_node() -> str:
    node: str = ray.get_runtime_context().get_node_id()
    return node
