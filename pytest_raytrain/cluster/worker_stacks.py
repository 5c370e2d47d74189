"""Where the processes of this Ray job are, on every node."""

import contextlib
import importlib
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from pytest_raytrain.cluster import submitted
from pytest_raytrain.process import stacks

SERVING = f"{__package__}.serving_stacks"
_HOOK = "worker_process_setup_hook"
_ANSWER_S = 30
_NAME_LENGTH = 24


def serve() -> None:
    """In a worker."""
    node = ray.get_runtime_context().get_node_id()
    with contextlib.suppress(OSError):  # A sandbox may forbid the socket.
        stacks.serve(node[:_NAME_LENGTH], lambda: ray.get_runtime_context().get_job_id())


def with_serving(runtime_env: Mapping[str, Any]) -> dict[str, Any]:
    """For an attached cluster. A local one preloads `serving_stacks`, which needs no hook."""
    if _HOOK in submitted.runtime_env():
        return dict(runtime_env)  # Ray takes only one, and the submitted job's is already set up.
    own: str | Callable[[], object] | None = runtime_env.get(_HOOK)

    def serve_and_set_up() -> None:
        # It travels by value, since a task's own runtime_env may leave this package out.
        with contextlib.suppress(ImportError):
            importlib.import_module(SERVING)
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
    here, job = ray.util.get_node_ip_address(), ray.get_runtime_context().get_job_id()
    nodes = {one["NodeID"]: one["NodeManagerAddress"] for one in ray.nodes() if one["Alive"]}
    task: Any = ray.remote(num_cpus=0, max_retries=0)(_ask)
    asked = [
        task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, False)).remote([node])
        for node, address in nodes.items()
        if address != here
    ]
    found = _ask([node for node, address in nodes.items() if address == here])
    for answer in ray.wait(asked, num_returns=len(asked), timeout=_ANSWER_S)[0] if asked else ():
        with contextlib.suppress(ray.exceptions.RayError):
            found += ray.get(answer)
    return [one for one in found if one.job == job or not one.answered]


def _ask(nodes: list[str]) -> list[stacks.Whereabouts]:
    return stacks.ask_all([node[:_NAME_LENGTH] for node in nodes])
