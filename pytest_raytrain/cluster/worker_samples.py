"""Samples of the stacks of this process and of this job's workers, on every node."""

import contextlib
from collections import Counter
from collections.abc import Mapping
from typing import Any

import ray

from pytest_raytrain.cluster.on_node import on_node
from pytest_raytrain.cluster.worker_stacks import nodes_here_and_elsewhere, served_as
from pytest_raytrain.process.stack_collector import StackCollector
from pytest_raytrain.process.stack_samples import Sample


class WorkerSamples:
    def __init__(self) -> None:
        job, (here, elsewhere) = ray.get_runtime_context().get_job_id(), nodes_here_and_elsewhere()
        actor: Any = ray.remote(StackCollector)
        self._actors = [
            actor.options(**on_node(node)).remote([served_as(node)], job) for node in elsewhere
        ]
        self._here = StackCollector([served_as(node) for node in here], job, own=True)

    def take(self) -> Mapping[Sample, float]:
        asked = [actor.take.remote() for actor in self._actors]
        found = Counter[Sample]()
        found.update(self._here.take())
        for answer in asked:
            with contextlib.suppress(ray.exceptions.RayActorError):  # Its node has gone.
                found.update(ray.get(answer))
        return found

    def close(self) -> None:
        self._here.close()
        for actor in self._actors:
            ray.kill(actor)
