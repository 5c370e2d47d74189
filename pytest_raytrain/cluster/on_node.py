"""Finding a node, and running a small task or actor on it."""

import contextlib
from collections.abc import Callable, Iterable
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


class NodeActors:
    """An actor on each of some nodes. A node that has gone costs only its own answer."""

    def __init__(self, nodes: Iterable[str], actor: Any, arguments: Callable[[str], Any]) -> None:
        """`arguments` gives those of the actor for a node's id."""
        self._actors = [actor.options(**on_node(node)).remote(*arguments(node)) for node in nodes]

    def ask(self, method: str) -> list[Any]:
        answers = []
        for answer in [getattr(actor, method).remote() for actor in self._actors]:
            with contextlib.suppress(ray.exceptions.RayActorError):
                answers.append(ray.get(answer))
        return answers

    def close(self) -> None:
        for actor in self._actors:
            ray.kill(actor)
