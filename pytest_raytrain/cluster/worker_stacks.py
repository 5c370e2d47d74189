"""Where the processes of this Ray job are, on every node."""

import contextlib
import importlib
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any

import ray

from pytest_raytrain.cluster import submitted
from pytest_raytrain.cluster.on_node import live_nodes, on_node
from pytest_raytrain.process import stacks

WATCHING = [f"{__package__}.serving_stacks", "pytest_raytrain.ray_compat.datasets.posting_worker"]
"""Each worker imports these modules as it starts."""
_HOOK = "worker_process_setup_hook"
_ANSWER_S = 30
_NAME_LENGTH = 24


def served_as(node_id: str) -> str:
    """A socket's name must be short."""
    return node_id[:_NAME_LENGTH]


def nodes_here_and_elsewhere() -> tuple[list[str], list[str]]:
    """The ids of the nodes on this machine, and of the others."""
    address, alive = ray.util.get_node_ip_address(), live_nodes()
    here = [one["NodeID"] for one in alive if one["NodeManagerAddress"] == address]
    return here, [one["NodeID"] for one in alive if one["NodeID"] not in here]


def serve() -> None:
    """In a worker."""
    node = ray.get_runtime_context().get_node_id()
    with contextlib.suppress(OSError):  # A sandbox may forbid the socket.
        stacks.serve(served_as(node), lambda: ray.get_runtime_context().get_job_id())


def with_serving(runtime_env: Mapping[str, Any]) -> dict[str, Any]:
    """For an attached cluster. A local one preloads `serving_stacks`, which needs no hook."""
    if _HOOK in submitted.runtime_env():
        return dict(runtime_env)  # Ray takes only one, and the submitted job's is already set up.
    own: str | Callable[[], object] | None = runtime_env.get(_HOOK)

    def serve_and_set_up() -> None:
        # It travels by value, since a task's own runtime_env may leave this package out.
        with contextlib.suppress(ImportError):
            for module in WATCHING:
                importlib.import_module(module)
        if own:
            (pkgutil.resolve_name(own) if isinstance(own, str) else own)()

    return {**runtime_env, _HOOK: serve_and_set_up}


def of_this_job() -> list[stacks.Whereabouts]:
    """It takes a few seconds. A node that does not answer is left out."""
    try:
        return _ask_every_node() if ray.is_initialized() else []
    except Exception:  # The deadline must hold, whatever state the cluster is in.
        return []


def _ask_every_node() -> list[stacks.Whereabouts]:
    job, (here, elsewhere) = ray.get_runtime_context().get_job_id(), nodes_here_and_elsewhere()
    task: Any = ray.remote(max_retries=0)(stacks.ask_all)
    asked = [task.options(**on_node(node)).remote([served_as(node)]) for node in elsewhere]
    found = stacks.ask_all([served_as(node) for node in here])
    for answer in ray.wait(asked, num_returns=len(asked), timeout=_ANSWER_S)[0] if asked else ():
        with contextlib.suppress(ray.exceptions.RayError):
            found += ray.get(answer)
    return [one for one in found if one.job == job or not one.answered]
