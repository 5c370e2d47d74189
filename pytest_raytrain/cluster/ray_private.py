"""Every private API of Ray that we use. tests/test_clusters.py fails when one of them moves."""

import contextlib
import gc
import inspect
import threading
import time
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from types import GeneratorType
from typing import Any
from unittest import mock

import ray
import ray.data
from ray._private import auto_init_hook, internal_api, ray_constants, state, worker
from ray._private.authentication_test_utils import reset_auth_token_state
from ray.core.generated.autoscaler_pb2 import (  # type: ignore[attr-defined]
    GetClusterResourceStateReply,
)
from ray.core.generated.gcs_pb2 import ActorTableData  # type: ignore[attr-defined]
from ray.data._internal.block_batching.util import WaitBlockPrefetcher
from ray.data._internal.execution import backpressure_policy as policies
from ray.data._internal.execution.streaming_executor import StreamingExecutor
from ray.job_config import JobConfig
from ray.util.placement_group import PlacementGroup

_RPC_TIMEOUT_S = 3
_UNLIMITED_NODES = 1000
_ITERATOR_FILE = ray.data.iterator.__file__
_ITERATOR_THREADS = ("Prefetcher", "iter_threaded", "map_tp_")
_leftover_threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
_auto_init = auto_init_hook.auto_init_ray


def reload_credentials() -> None:
    """Ray reads its auth mode and token from the environment once, unless told to look again."""
    reset_auth_token_state()


@contextlib.contextmanager
def loopback_only() -> Iterator[None]:
    """Ray reads these settings at import.

    The first makes it swap 127.0.0.1 for the machine's address. Under `uv run`, the second makes
    every job upload the checkout and its workers install their own packages.
    """
    with (
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        mock.patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
    ):
        yield


def job_with_path(folders: list[str]) -> JobConfig:
    """Workers look here for imports. Unlike PYTHONPATH, this needs no runtime_env for each."""
    # Ray puts each in front of the last.
    return JobConfig(_py_driver_sys_path=folders[::-1])


def set_data_context(context: Any) -> None:
    ray.data.DataContext._set_current(context)


def switch_off_reservation(context: Any) -> None:
    """With it on, a pass runs one task at a time for its first second."""
    context.op_resource_reservation_enabled = False
    # This policy then has nothing to do, and in Ray 2.55 it crashes.
    key = policies.ENABLED_BACKPRESSURE_POLICIES_CONFIG_KEY
    enabled = context.get_config(key, policies.ENABLED_BACKPRESSURE_POLICIES)
    context.set_config(key, [one for one in enabled if "ResourceBudget" not in one.__name__])


def stop_pipelines() -> None:
    """End the passes that a test left half done. Their threads crash us if they outlive Ray."""
    threads = [
        thread
        for thread in threading.enumerate()
        if isinstance(thread, StreamingExecutor) or thread.name.startswith(_ITERATOR_THREADS)
    ]
    for thread in threads:
        if isinstance(thread, StreamingExecutor):
            thread.shutdown(force=True)
    if not threads:
        return
    # A traceback can keep an iterator alive until some later test, or the end of the run.
    for found in gc.get_objects():
        if type(found) is GeneratorType and found.gi_code.co_filename == _ITERATOR_FILE:
            with contextlib.suppress(Exception):
                found.close()
        elif type(found) is WaitBlockPrefetcher:
            found.stop()  # Ray 2.55 stops it only at the end of a whole pass.
    end = time.monotonic() + _RPC_TIMEOUT_S
    for thread in threads:
        thread.join(max(0.0, end - time.monotonic()))


def forbid_auto_init(threads: set[threading.Thread]) -> None:
    """A thread that calls Ray after we disconnect would start a whole new, unsupervised cluster."""
    _leftover_threads.update(threads)
    auto_init_hook.auto_init_ray = _guarded_auto_init


def _guarded_auto_init() -> None:
    if not ray.is_initialized() and threading.current_thread() in _leftover_threads:
        raise SystemExit  # Ends just this thread, and quietly.
    _auto_init()  # type: ignore[no-untyped-call]


@dataclass(frozen=True)
class Actor:
    id: bytes
    job: str
    name: str
    namespace: str
    detached: bool
    module: str


def live_actors() -> list[Actor]:
    table = state.state._connect_and_get_accessor().get_actor_table(None, None)
    return [
        Actor(
            id=record.actor_id,
            job=record.job_id.hex(),
            name=record.name,
            namespace=record.ray_namespace,
            detached=record.is_detached,
            module=record.function_descriptor.python_function_descriptor.module_name,
        )
        for record in map(ActorTableData.FromString, table)
        if record.state != ActorTableData.DEAD
    ]


def kill_actor(actor: Actor) -> bool:
    """Ray kills only through a handle: one that this job holds, or one found by name."""
    try:
        if actor.name:
            ray.kill(ray.get_actor(actor.name, actor.namespace))
        else:
            worker.global_worker.core_worker.kill_actor(ray.ActorID(actor.id), True)  # type: ignore[attr-defined]
    except (ValueError, ray.exceptions.RayError):
        return False
    return True


def remove_pending_groups() -> None:
    job = ray.get_runtime_context().get_job_id()
    for group, creator in live_groups(only="PENDING"):
        if creator == job:
            ray.util.remove_placement_group(group)


def live_groups(only: str | None = None) -> list[tuple[PlacementGroup, str]]:
    """Each placement group, with the job that made it, which is the end of its id."""
    return [
        (PlacementGroup(ray.PlacementGroupID.from_hex(name)), name[-8:])
        for name, group in ray.util.placement_group_table().items()
        if group["state"] != "REMOVED" and only in (None, group["state"])
    ]


def spilled_bytes() -> float:
    """By all nodes, since they started."""
    ask: Any = internal_api.get_memory_info_reply
    can_hurry = "timeout_seconds" in inspect.signature(ask).parameters  # Not in Ray 2.55.
    reply = ask(state.state, **({"timeout_seconds": _RPC_TIMEOUT_S} if can_hurry else {}))
    return float(reply.store_stats.spilled_bytes_total)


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
        for _ in range(_UNLIMITED_NODES if group.max_count < 0 else group.max_count)
    ]
