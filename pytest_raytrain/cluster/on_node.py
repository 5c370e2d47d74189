"""Running a small task or actor on one node."""

from collections.abc import Mapping
from typing import Any

from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy


def on_node(node: Mapping[str, Any]) -> dict[str, Any]:
    """Ray's options for it. `node` is an entry of `ray.nodes()`."""
    strategy = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
    return {"num_cpus": 0, "scheduling_strategy": strategy}
