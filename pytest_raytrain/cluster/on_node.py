"""Finds nodes, and runs a small task or actor on a chosen one."""

import contextlib
from collections.abc import Iterable
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy


def live_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def node_resources() -> list[dict[str, float]]:
    return [dict(node["Resources"]) for node in live_nodes()]


def on_node(node_id: str) -> dict[str, Any]:
    """Returns Ray's options for a task or an actor that runs on that node and reserves no CPU."""
    strategy = NodeAffinitySchedulingStrategy(node_id, soft=False)
    return {"num_cpus": 0, "scheduling_strategy": strategy}


def ask_actors(actors: Iterable[Any], method: str) -> list[Any]:
    """Calls a method of all the actors. An actor whose node has gone gives no answer."""
    answers = []
    for answer in [getattr(actor, method).remote() for actor in actors]:
        with contextlib.suppress(ray.exceptions.RayActorError):
            answers.append(ray.get(answer))
    return answers
