"""Finding a node, and running a small task or actor on it."""

from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy


def live_nodes() -> list[dict[str, Any]]:
    """`ray.nodes()` also lists those that have died."""
    return [node for node in ray.nodes() if node["Alive"]]


def on_node(node_id: str) -> dict[str, Any]:
    """Ray's options for it."""
    strategy = NodeAffinitySchedulingStrategy(node_id, soft=False)
    return {"num_cpus": 0, "scheduling_strategy": strategy}
