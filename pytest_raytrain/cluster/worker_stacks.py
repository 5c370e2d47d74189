"""Reads the stacks of this Ray job's processes on every node, for a hang or for a profile."""

import contextlib
import importlib
import pkgutil
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import ray

from pytest_raytrain.cluster import submitted
from pytest_raytrain.cluster.on_node import ask_actors, live_nodes, on_node
from pytest_raytrain.process.stacks import whereabouts
from pytest_raytrain.process.stacks.collector import StackCollector
from pytest_raytrain.process.stacks.samples import Sample

WATCHING = [f"{__package__}.serving_stacks", "pytest_raytrain.ray_compat.datasets.posting_worker"]
"""Each worker imports these modules as it starts."""
_HOOK = "worker_process_setup_hook"
_ANSWER_S = 30
_NAME_LENGTH = 24


def socket_name(node_id: str) -> str:
    """Returns a node's part in the names of its workers' sockets, which must be short."""
    return node_id[:_NAME_LENGTH]


def nodes_here_and_elsewhere() -> tuple[list[str], list[str]]:
    """Returns the ids of the nodes on this machine, and the ids of the others."""
    address, nodes = ray.util.get_node_ip_address(), live_nodes()
    here = [node["NodeID"] for node in nodes if node["NodeManagerAddress"] == address]
    return here, [node["NodeID"] for node in nodes if node["NodeID"] not in here]


def serve() -> None:
    """Makes this worker answer questions about its stacks."""
    node = ray.get_runtime_context().get_node_id()
    with contextlib.suppress(OSError):  # A sandbox may forbid the socket.
        whereabouts.serve(socket_name(node), lambda: ray.get_runtime_context().get_job_id())


def with_setup_hook(runtime_env: Mapping[str, Any]) -> dict[str, Any]:
    """Has an attached cluster's workers import `WATCHING`, which a local cluster preloads."""
    if _HOOK in submitted.runtime_env():
        return dict(runtime_env)  # Ray takes one hook, and the submitted job's is already set up.
    users_hook: str | Callable[[], object] | None = runtime_env.get(_HOOK)

    def set_up() -> None:
        # This function travels by value, since a task's runtime_env may leave this package out.
        with contextlib.suppress(ImportError):
            for module in WATCHING:
                importlib.import_module(module)
        if isinstance(users_hook, str):
            pkgutil.resolve_name(users_hook)()
        elif users_hook:
            users_hook()

    return {**runtime_env, _HOOK: set_up}


def of_this_job() -> list[whereabouts.Whereabouts]:
    """Asks each process where it is, which takes seconds. A silent node is left out."""
    try:
        return _ask_every_node() if ray.is_initialized() else []
    except Exception:  # The deadline must hold, whatever state the cluster is in.
        return []


def _ask_every_node() -> list[whereabouts.Whereabouts]:
    here, elsewhere = nodes_here_and_elsewhere()
    task: Any = ray.remote(max_retries=0)(whereabouts.ask_all)
    asked = [task.options(**on_node(node)).remote([socket_name(node)]) for node in elsewhere]
    processes = whereabouts.ask_all([socket_name(node) for node in here])
    for answer in ray.wait(asked, num_returns=len(asked), timeout=_ANSWER_S)[0] if asked else ():
        with contextlib.suppress(ray.exceptions.RayError):
            processes += ray.get(answer)
    job = ray.get_runtime_context().get_job_id()
    return [process for process in processes if process.job == job or not process.answered]


class WorkerSamples:
    """Collects the samples of this process and of this job's workers."""

    def __init__(self) -> None:
        job = ray.get_runtime_context().get_job_id()
        here, elsewhere = nodes_here_and_elsewhere()
        collector: Any = ray.remote(StackCollector)
        self._elsewhere = [
            collector.options(**on_node(node)).remote([socket_name(node)], job)
            for node in elsewhere
        ]
        self._here = StackCollector([socket_name(node) for node in here], job, own=True)

    def take(self) -> Mapping[Sample, float]:
        total = Counter[Sample]()
        for samples in [self._here.take(), *ask_actors(self._elsewhere, "take")]:
            total.update(samples)
        return total

    def close(self) -> None:
        self._here.close()
        for collector in self._elsewhere:
            ray.kill(collector)
