"""The private parts of Ray Core, for connecting and for reading the state of a cluster."""

import contextlib
import functools
import inspect
import os
import threading
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import ray
from ray.job_config import JobConfig
from ray.util.placement_group import PlacementGroup

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.process.clock import unix_time
from pytest_raytrain.ray_compat.feature import Feature

_RPC_TIMEOUT_S = 3
_UNLIMITED_NODES = 1000
_STATE, _WORKER = "ray._private.state:state", "ray._private.worker:global_worker"

CREDENTIALS = Feature(
    "changing between clusters with different tokens",
    reset="ray._private.authentication_test_utils:reset_auth_token_state",
)
LOOPBACK = Feature(
    "keeping the driver on loopback", setting="ray._private.ray_constants:ENABLE_RAY_CLUSTER"
)
NO_UV_UPLOAD = Feature(
    "sharing the environment of `uv run` with the workers",
    setting="ray._private.ray_constants:RAY_ENABLE_UV_RUN_RUNTIME_ENV",
)
LAUNCHING = Feature(
    "forking workers",
    parameters="ray._private.parameter:RayParams",
    script="ray._private.workers.setup_worker:__file__",
)
IMPORT_PATH = Feature("passing sys.path to the workers")
CONNECTING = Feature("hearing of a call of ray.init", init="ray:init", shutdown="ray:shutdown")
ADDRESSES = Feature(
    "telling whether ray.init will start a cluster",
    find="ray._private.services:canonicalize_bootstrap_address",
)
DASHBOARD = Feature(
    "keeping a script's cluster from asking the clouds where it runs",
    start="ray._private.services:start_api_server",
)
ACTORS = Feature(
    "removing detached actors, and reusing a local cluster",
    state=_STATE,
    worker=_WORKER,
    record="ray.core.generated.gcs_pb2:ActorTableData",
)
SPILLING = Feature(
    "counting mapped objects, and the metric spilled_bytes",
    ask="ray._private.internal_api:get_memory_info_reply",
    state=_STATE,
)
REQUESTS = Feature(
    "failing at once on a request that can never be scheduled",
    worker=_WORKER,
    jobs="ray._private.state:jobs",
    reply="ray.core.generated.autoscaler_pb2:GetClusterResourceStateReply",
)
AUTOSCALER = Feature(
    "knowing how a cluster may grow", config="ray._private.state:state.get_cluster_config"
)
DRAINING = Feature(
    "train_faults.preempt",
    worker=_WORKER,
    reasons="ray.core.generated.autoscaler_pb2:DrainNodeReason",
)

_leftover_threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
_for_good = contextlib.ExitStack()


@CREDENTIALS.or_else(None)
def reload_credentials() -> None:
    """Ray reads its auth mode and token from the environment once, unless told to look again."""
    CREDENTIALS.reset()


@contextlib.contextmanager
def loopback_only() -> Iterator[None]:
    """Overrides two settings that Ray reads at import.

    The first makes it swap 127.0.0.1 for the machine's address. Under `uv run`, the second makes
    every job upload the checkout and its workers install their own packages.
    """
    with LOOPBACK.set_to("setting", value=False), NO_UV_UPLOAD.set_to("setting", value=False):
        yield


@LAUNCHING.or_else({})
def launched_by(launcher: str) -> dict[str, Any]:
    """Returns the arguments of a node whose workers start through that script."""
    LAUNCHING.parameters(setup_worker_path=launcher)
    return {"setup_worker_path": launcher}


@IMPORT_PATH.or_else(None)
def job_with_path(folders: list[str]) -> JobConfig:
    """Adds to the workers' import path. Unlike PYTHONPATH, this needs no runtime_env for each."""
    # Ray puts each in front of the last.
    return JobConfig(_py_driver_sys_path=folders[::-1])


@ADDRESSES.or_else(False)
def would_start_a_cluster(address: str | None) -> bool:
    """Without an address, `ray.init` first looks for a cluster that is running."""
    if address is None:
        address = os.environ.get("RAY_ADDRESS") or None
    return address == "local" or (address is None and ADDRESSES.find(None) is None)


def forbid_auto_init(threads: set[threading.Thread]) -> None:
    """A thread that calls Ray after we disconnect would start a whole new, unsupervised cluster."""
    _leftover_threads.update(threads)
    _guard_auto_init()


@functools.cache
def _guard_auto_init() -> None:
    def init(plain: Any, *args: Any, **kwargs: Any) -> Any:
        if threading.current_thread() in _leftover_threads:
            raise SystemExit  # This ends just that thread, and quietly.
        return plain(*args, **kwargs)

    _for_good.enter_context(CONNECTING.around("init", init))


@dataclass(frozen=True)
class Actor:
    id: bytes
    job: str
    name: str
    namespace: str
    detached: bool
    module: str


@ACTORS.or_else(None)
def live_actors() -> list[Actor]:
    table = ACTORS.state._connect_and_get_accessor().get_actor_table(None, None)
    return [
        Actor(
            id=record.actor_id,
            job=record.job_id.hex(),
            name=record.name,
            namespace=record.ray_namespace,
            detached=record.is_detached,
            module=record.function_descriptor.python_function_descriptor.module_name,
        )
        for record in map(ACTORS.record.FromString, table)
        if record.state != record.DEAD
    ]


@ACTORS.or_else(False)
def kill_actor(actor: Actor) -> bool:
    """Ray kills only through a handle: one that this job holds, or one found by name."""
    if actor.name:
        ray.kill(ray.get_actor(actor.name, actor.namespace))
    else:
        ACTORS.worker.core_worker.kill_actor(ray.ActorID(actor.id), True)
    return True


def remove_groups(*, of_every_job: bool = False, only: str | None = None) -> None:
    """Removes placement groups, by default this job's, whose id ends with the job's id."""
    job = "" if of_every_job else ray.get_runtime_context().get_job_id()
    for name, group in ray.util.placement_group_table().items():
        if name.endswith(job) and group["state"] != "REMOVED" and only in (None, group["state"]):
            ray.util.remove_placement_group(PlacementGroup(ray.PlacementGroupID.from_hex(name)))


@SPILLING.or_else(None)
def store_totals() -> tuple[float, float]:
    """Returns the bytes that all nodes hold, and those that they have spilled so far."""
    can_hurry = "timeout_seconds" in inspect.signature(SPILLING.ask).parameters  # Not in Ray 2.55.
    options = {"timeout_seconds": _RPC_TIMEOUT_S} if can_hurry else {}
    stats = SPILLING.ask(SPILLING.state, **options).store_stats
    return float(stats.object_store_bytes_used), float(stats.spilled_bytes_total)


@REQUESTS.or_else(False)
def is_only_job() -> bool:
    return sum(not job["IsDead"] for job in REQUESTS.jobs()) <= 1


@REQUESTS.or_else(())
def pending_requests() -> list[list[dict[str, float]]]:
    """Returns what waits to be scheduled: one bundle for a task or an actor, more for a group."""
    reply = REQUESTS.worker.gcs_client.get_cluster_resource_state(timeout_s=_RPC_TIMEOUT_S)
    cluster = REQUESTS.reply.FromString(reply).cluster_resource_state
    requests = [[pending.request] for pending in cluster.pending_resource_requests]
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


@AUTOSCALER.or_else(None)
def possible_nodes() -> list[dict[str, float]] | None:
    """Returns the nodes that the autoscaler may run, or None where it does not say."""
    if (config := AUTOSCALER.config()) is None:
        return None
    return [
        dict(group.resources)
        for group in config.node_group_configs
        for _ in range(_UNLIMITED_NODES if group.max_count < 0 else group.max_count)
    ]


def drain_node(node: str, seconds: float) -> None:
    """Does what an autoscaler does when it hears that a spot instance has that long left."""
    accepted, why = _ask_to_drain(node, seconds)
    if not accepted:
        raise RaytrainError(f"Ray refused to drain the node: {why}")


@DRAINING.or_else((False, "it did not take the request"))
def _ask_to_drain(node: str, seconds: float) -> tuple[bool, str]:
    accepted, why = DRAINING.worker.gcs_client.drain_node(
        node,
        DRAINING.reasons.DRAIN_NODE_REASON_PREEMPTION,
        "Injected by train_faults.preempt",
        int(1000 * (unix_time() + seconds)),
    )
    return accepted, why
