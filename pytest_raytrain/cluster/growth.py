"""Waiting for an attached cluster's autoscaler to start the nodes that a fixture promises."""

import time
from collections.abc import Callable, Mapping, Sequence

import ray
from ray.util.placement_group import placement_group, remove_placement_group

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.process.clock import monotonic
from pytest_raytrain.ray_compat.autoscaler import is_starting_nodes

# Ray's autoscalers look at the demand every 5 s, and report one look later.
_REACTION_S = 20
_POLL_S = 0.5


def wait_for(
    nodes: Sequence[Mapping[str, float]], lack: Callable[[], str | None], timeout_s: float
) -> None:
    """Ask for these nodes, if `lack` names something that is missing, until it does not."""
    if (missing := lack()) is None:
        return
    if is_starting_nodes() is None:
        raise RaytrainError(missing)
    # Unlike `request_resources`, a group replaces nobody else's request, and ends with this job.
    group = placement_group([dict(node) for node in nodes], strategy="STRICT_SPREAD")
    asked = active = monotonic()
    try:
        while missing := lack():
            if is_starting_nodes():
                active = monotonic()
            if monotonic() - active > _REACTION_S:
                raise RaytrainError(
                    f"{missing} Its autoscaler was asked for that, and started no node for "
                    f"{_REACTION_S} s."
                )
            if monotonic() - asked > timeout_s:
                raise RaytrainError(
                    f"{missing} Its autoscaler is starting nodes, but they did not join in "
                    f"{timeout_s:g} s. If it needs longer, set --raytrain-timeout."
                )
            time.sleep(_POLL_S)
    finally:
        if ray.is_initialized():
            remove_placement_group(group)
