"""Samples of the stacks of this process and of this job's workers, on every node."""

from collections import Counter
from collections.abc import Mapping

import ray

from pytest_raytrain.cluster.on_node import NodeActors
from pytest_raytrain.cluster.worker_stacks import nodes_here_and_elsewhere, served_as
from pytest_raytrain.process.stack_collector import StackCollector
from pytest_raytrain.process.stack_samples import Sample


class WorkerSamples:
    def __init__(self) -> None:
        job, (here, elsewhere) = ray.get_runtime_context().get_job_id(), nodes_here_and_elsewhere()
        actor = ray.remote(StackCollector)
        self._elsewhere = NodeActors(elsewhere, actor, lambda node: [[served_as(node)], job])
        self._here = StackCollector([served_as(node) for node in here], job, own=True)

    def take(self) -> Mapping[Sample, float]:
        found = Counter[Sample]()
        for samples in [self._here.take(), *self._elsewhere.ask("take")]:
            found.update(samples)
        return found

    def close(self) -> None:
        self._here.close()
        self._elsewhere.close()
