"""Checks that an attached cluster has the nodes and the GPUs that a fixture promises."""

import time

import ray
from ray.util.placement_group import placement_group, remove_placement_group

from pytest_raytrain.cluster.demand import shortfall
from pytest_raytrain.cluster.gpus import ask_gpu_node
from pytest_raytrain.cluster.on_node import node_resources
from pytest_raytrain.cluster.shape import Shape, cuda_devices, why_no_cuda
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.process.clock import monotonic
from pytest_raytrain.ray_compat.autoscaler import is_starting_nodes

# Ray's autoscalers look at the demand every 5 s, and report one look later.
_REACTION_S = 20
_POLL_S = 0.5


def missing_nodes(shape: Shape, address: str) -> str | None:
    """Says what the cluster lacks at this moment, if anything."""
    fixture = f"The {shape.kind} cluster fixture, on the cluster at {address},"
    nodes, least = node_resources(), _least_node(shape)
    if len(nodes) < shape.num_nodes:
        return f"{fixture} needs {shape.num_nodes} nodes, and there are {len(nodes)}."
    if shape.object_store_memory:
        least["object_store_memory"] = shape.object_store_memory
    reason = shortfall([{"CPU": 1}], nodes) if shape.num_cpus is None else None
    reason = reason or shortfall([least] * shape.num_nodes, nodes)
    return f"{fixture} needs {reason}." if reason else None


def wait_for_nodes(shape: Shape, address: str, timeout_s: float) -> None:
    """Asks the cluster's autoscaler for what is missing, and waits until it has joined."""
    if (missing := missing_nodes(shape, address)) is None:
        return
    if is_starting_nodes() is None:  # The cluster has no autoscaler.
        raise RaytrainError(missing)
    bundle = _least_node(shape)
    if shape.num_cpus is None:
        bundle["CPU"] = 1.0
    # Unlike `request_resources`, a group replaces nobody else's request, and ends with this job.
    # Ray takes no request for nothing, nor for an object store.
    group = placement_group([bundle or {"memory": 1.0}] * shape.num_nodes, strategy="STRICT_SPREAD")
    asked_at = active_at = monotonic()
    try:
        while missing := missing_nodes(shape, address):
            if is_starting_nodes():
                active_at = monotonic()
            if monotonic() - active_at > _REACTION_S:
                raise RaytrainError(
                    f"{missing} Its autoscaler was asked for that, and started no node for "
                    f"{_REACTION_S} s."
                )
            if monotonic() - asked_at > timeout_s:
                raise RaytrainError(
                    f"{missing} Its autoscaler is starting nodes, but they did not join in "
                    f"{timeout_s:g} s. If it needs longer, set --raytrain-timeout."
                )
            time.sleep(_POLL_S)
    finally:
        if ray.is_initialized():
            remove_placement_group(group)


def real_gpus(shape: Shape, address: str) -> list[str]:
    """Returns the names of the devices on a GPU node, or none if the fixture's GPUs are logical."""
    if shape.kind not in ("gpu", "a100"):
        return []
    devices = ask_gpu_node(shape.resources, cuda_devices)
    if shape.cuda and not devices:
        raise RaytrainError(
            f"The cluster at {address} has GPU resources, but on that node "
            f"{ask_gpu_node((), why_no_cuda)}. To run without one, use --mock-gpu."
        )
    if shape.kind == "a100" and not all("A100" in name for name in devices):
        return []
    return devices


def _least_node(shape: Shape) -> dict[str, float]:
    resources = {"CPU": shape.num_cpus, "GPU": shape.num_gpus, **shape.resources}
    return {name: amount for name, amount in resources.items() if amount}
