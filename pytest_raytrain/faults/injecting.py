"""The driver's side of one fit under faults."""

import contextlib
import copy
import dataclasses
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import ray
from ray.train import Checkpoint, UserCallback

from pytest_raytrain.cluster.connection import ClusterConnection
from pytest_raytrain.cluster.on_node import live_nodes
from pytest_raytrain.errors import NotRecovered, RaytrainError
from pytest_raytrain.faults import failure_messages, kills
from pytest_raytrain.faults.node_faults import NodeFaults
from pytest_raytrain.faults.observer import injecting
from pytest_raytrain.faults.plan import NODE_LOSSES, RESIZES, STORE, Fault
from pytest_raytrain.faults.store_faults import store_faults
from pytest_raytrain.faults.timeline import Timeline
from pytest_raytrain.measure.fits.monitor import FitMonitor
from pytest_raytrain.process.environment import environment
from pytest_raytrain.ray_compat.train import CHECKPOINTS, before_each_shutdown, require_preemption
from pytest_raytrain.storage.session import Storage
from pytest_raytrain.train.channel import Channel, open_channel
from pytest_raytrain.train.failures import rank_tracebacks, worker_tracebacks
from pytest_raytrain.train.measuring import observed_fit
from pytest_raytrain.train.ranks import rank_under_faults

_HEAD = "node:__internal_head__"
# At Ray's 5 s, chance would decide at which step the workers hear of a notice.
_NOTICE_POLL = "RAY_TRAIN_PREEMPTION_POLL_INTERVAL_S"


@dataclass(frozen=True)
class FaultTarget:
    """Where the faults are injected, and what the run may do there."""

    connection: ClusterConnection
    storage: Callable[[], Storage | None]
    may_kill_nodes: bool
    """This concerns only an attached cluster. A local one's nodes may always be killed."""


def fit_under(
    faults: list[Fault], trainer: Any, target: FaultTarget, monitor: FitMonitor
) -> tuple[Any, Timeline, dict[str, float]]:
    """Returns Ray's result, the timeline and the durations, if the fit survives every fault."""
    if not CHECKPOINTS.available:
        raise RaytrainError(
            f"train_faults cannot follow the checkpoints of Ray {ray.__version__}, whose private "
            "API has moved. Upgrade pytest-raytrain."
        )
    kinds = {fault.kind for fault in faults}
    with contextlib.ExitStack() as stack:
        if "preempt" in kinds:
            require_preemption()
            stack.enter_context(environment({_NOTICE_POLL: os.environ.get(_NOTICE_POLL, "0.5")}))
        nodes = stack.enter_context(_node_faults(kinds, target))
        workers = trainer.scaling_config.num_workers
        most = max(workers) if isinstance(workers, tuple) else workers
        channel = stack.enter_context(open_channel(Timeline(faults, most_ranks=most)))
        if kinds.intersection(STORE):
            stack.enter_context(store_faults(channel, faults, target.storage()))
        trainer = copy.copy(trainer)
        config = trainer.run_config
        callbacks = [*(config.callbacks or ()), _Controller(channel)]
        callbacks += before_each_shutdown(partial(channel.ask, Timeline.stopping))
        trainer.run_config = dataclasses.replace(config, callbacks=callbacks)
        if "kill_data_task" in kinds:
            trainer.datasets = _with_killable_tasks(trainer.datasets, channel)
        try:
            rank = partial(rank_under_faults, partial(injecting, channel, nodes))
            result, durations = observed_fit(trainer, channel, monitor, rank)
        except Exception as error:
            if not (timeline := _so_far(channel)) or not timeline.firings:
                raise
            reason = worker_tracebacks(error) or str(error)
            path, limit = timeline.latest_checkpoint, config.failure_config.max_failures
            raise NotRecovered(
                failure_messages.not_recovered(timeline, limit, reason),
                Checkpoint(path, config.storage_context.storage_filesystem) if path else None,
            ) from error
        timeline = channel.state()
    if unfired := list(failure_messages.unfired(timeline)):
        raise RaytrainError("\n".join(unfired))
    if ignored := failure_messages.ignored_checkpoint(timeline):
        raise NotRecovered(ignored, result.checkpoint)
    return result, timeline, durations


def _so_far(channel: Channel[Timeline]) -> Timeline | None:
    """Returns None if the whole cluster has failed, and the channel with it."""
    try:
        return channel.state()
    except ray.exceptions.RayError:
        return None


class _Controller(UserCallback):
    """This runs in Ray Train's controller, which alone knows when a checkpoint counts."""

    def __init__(self, channel: Channel[Timeline]) -> None:
        self._channel = channel

    def after_report(self, run_context: Any, metrics: Any, checkpoint: Any) -> None:
        self._channel.ask(Timeline.accepted, checkpoint.path if checkpoint else None)

    def after_exception(self, run_context: Any, worker_exceptions: dict[int, Exception]) -> None:
        self._channel.ask(Timeline.failed, rank_tracebacks(worker_exceptions))


@contextlib.contextmanager
def _node_faults(kinds: set[str], target: FaultTarget) -> Iterator[NodeFaults | None]:
    losses, resizes = sorted(kinds.intersection(NODE_LOSSES)), sorted(kinds.intersection(RESIZES))
    if not losses and not resizes:
        yield None
        return
    attached = target.connection.cluster.attached
    if attached and resizes:
        raise RaytrainError(
            f"{resizes[0]} needs a local cluster: an attached one has its own size."
        )
    if attached and not target.may_kill_nodes:
        raise RaytrainError(
            f"{losses[0]} would kill a node of the attached cluster, with every job on it. "
            "If you may, pass --raytrain-kill-nodes."
        )
    nodes = live_nodes()
    spared = {node["NodeID"] for node in nodes if _HEAD in node["Resources"]}
    spared.add(ray.get_runtime_context().get_node_id())
    if len(spared) == len(nodes) and not attached and "add_node" not in kinds:
        raise RaytrainError(
            f"{losses[0]} needs a node besides the driver's. Use cluster_fixture(num_nodes=2)."
        )
    with target.connection.changing_nodes() as changes:
        yield NodeFaults(spared, changes)


def _with_killable_tasks(datasets: dict[str, Any], channel: Channel[Timeline]) -> dict[str, Any]:
    if not datasets:
        raise RaytrainError("kill_data_task needs a trainer with datasets=.")
    names = ["train"] if "train" in datasets else list(datasets)
    return datasets | {name: kills.with_killable_tasks(datasets[name], channel) for name in names}
