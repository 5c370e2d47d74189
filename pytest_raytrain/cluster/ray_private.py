"""Every private API of Ray that we use. tests/test_clusters.py fails when one of them moves."""

import contextlib
import threading
import weakref
from collections.abc import Iterator
from typing import Any

import ray
import ray.data
from ray._private import auto_init_hook, ray_constants, state, worker
from ray._private.authentication_test_utils import reset_auth_token_state
from ray.core.generated.autoscaler_pb2 import (  # type: ignore[attr-defined]
    GetClusterResourceStateReply,
)
from ray.core.generated.gcs_pb2 import ActorTableData  # type: ignore[attr-defined]
from ray.data._internal.execution.streaming_executor import StreamingExecutor
from ray.job_config import JobConfig
from ray.util.placement_group import PlacementGroup

_RPC_TIMEOUT_S = 3
_UNLIMITED_NODES = 1000
_leftover_threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
_auto_init = auto_init_hook.auto_init_ray


def reload_credentials() -> None:
    """Ray reads its auth mode and token from the environment once, unless told to look again."""
    reset_auth_token_state()


@contextlib.contextmanager
def loopback_only() -> Iterator[None]:
    """Otherwise Ray swaps 127.0.0.1 for the machine's address. It reads the setting at import."""
    before = ray_constants.ENABLE_RAY_CLUSTER
    ray_constants.ENABLE_RAY_CLUSTER = False
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = before


def job_with_path(folders: list[str]) -> JobConfig:
    """Workers look here for imports. Unlike PYTHONPATH, this needs no runtime_env for each."""
    return JobConfig(_py_driver_sys_path=folders)


def set_data_context(context: Any) -> None:
    ray.data.DataContext._set_current(context)


def stop_pipelines() -> None:
    for thread in threading.enumerate():
        if isinstance(thread, StreamingExecutor):
            thread.shutdown(force=True)


def forbid_auto_init(threads: set[threading.Thread]) -> None:
    """A thread that calls Ray after we disconnect would start a whole new, unsupervised cluster."""
    _leftover_threads.update(threads)
    auto_init_hook.auto_init_ray = _guarded_auto_init


def _guarded_auto_init() -> None:
    if not ray.is_initialized() and threading.current_thread() in _leftover_threads:
        raise SystemExit  # Ends just this thread, and quietly.
    _auto_init()


def live_actors() -> list[dict[str, Any]]:
    return [actor for actor in state.actors().values() if actor["State"] != "DEAD"]


def kill_actor(actor_id: str) -> None:
    worker.global_worker.core_worker.kill_actor(ray.ActorID.from_hex(actor_id), True)  # type: ignore[attr-defined]


def live_groups() -> list[tuple[PlacementGroup, str]]:
    """Each placement group, with the job that made it, which is the end of its id."""
    return [
        (PlacementGroup(ray.PlacementGroupID.from_hex(name)), name[-8:])  # type: ignore[attr-defined]
        for name, group in ray.util.placement_group_table().items()
        if group["state"] != "REMOVED"
    ]


def live_jobs() -> int:
    return sum(not job["IsDead"] for job in state.jobs())


def pending_requests() -> list[list[dict[str, float]]]:
    """What waits to be scheduled: one bundle for a task or an actor, several for a group."""
    reply = worker.global_worker.gcs_client.get_cluster_resource_state(timeout_s=_RPC_TIMEOUT_S)  # type: ignore[attr-defined]
    cluster = GetClusterResourceStateReply.FromString(reply).cluster_resource_state
    requests = [[one.request] for one in cluster.pending_resource_requests]
    requests += [gang.requests for gang in cluster.pending_gang_resource_requests]
    return [
        [
            # The others stand for a placement group's share, or for limits that Ray sets itself.
            {
                name: amount
                for name, amount in bundle.resources_bundle.items()
                if "_group_" not in name and "implicit_resource" not in name
            }
            for bundle in request
        ]
        for request in requests
    ]


def possible_nodes() -> list[dict[str, float]] | None:
    """The nodes that the autoscaler may run, or None where it does not say."""
    config = state.state.get_cluster_config()
    if config is None:
        return None
    return [
        dict(group.resources)
        for group in config.node_group_configs
        for _ in range(_UNLIMITED_NODES if group.max_count < 0 else min(group.max_count, 1000))
    ]


def actor_module(actor: dict[str, Any]) -> str:
    """The module that defines an actor's class."""
    record = state.state.get_actor_info(ray.ActorID.from_hex(actor["ActorID"]))  # type: ignore[attr-defined]
    descriptor = ActorTableData.FromString(record).function_descriptor
    return str(descriptor.python_function_descriptor.module_name)
