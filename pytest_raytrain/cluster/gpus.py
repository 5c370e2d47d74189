"""Runs tasks where a cluster's GPUs are: a question about the devices, or a test's consumer."""

import os
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

import ray

from pytest_raytrain.cluster.handle import Cluster
from pytest_raytrain.cluster.on_node import live_nodes, on_node
from pytest_raytrain.cluster.shape import Shape
from pytest_raytrain.measure.batches import TimedPass
from pytest_raytrain.process.environment import environment

T = TypeVar("T")

_CANCEL_S = 30
# On AMD's GPUs the first of these overrides the second, and Ray refuses them if they differ.
_VISIBLE = ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
_A_SLIVER = 0.001
# Ray 2.55 hides every device from a task that reserves none.
SEEING_ALL = {"env_vars": {f"RAY_EXPERIMENTAL_NOSET_{name}": "1" for name in _VISIBLE}}


def _gpu_node(resources: Iterable[str]) -> Any:
    return next(
        node
        for node in live_nodes()
        if all(node["Resources"].get(name) for name in ("GPU", *resources))
    )


def ask_gpu_node(resources: Iterable[str], question: Callable[[], T]) -> T:
    """Asks a node with a GPU and these resources. It reserves none, as others may hold them all."""
    task: Any = ray.remote(question)
    options = on_node(_gpu_node(resources)["NodeID"])
    answer: T = ray.get(task.options(**options, runtime_env=SEEING_ALL).remote())
    return answer


@dataclass(frozen=True)
class GpuConsumer:
    """Draws batches in a task on a GPU. The task holds no CPU, since Ray Data needs those."""

    options: dict[str, Any]
    variables: dict[str, str]

    @classmethod
    def on(cls, cluster: Cluster, shape: Shape) -> "GpuConsumer":
        """The consumer reserves its GPU only among other people's jobs, if that leaves one over.

        Otherwise it shares one, since the pipeline may ask for them all.
        """
        if cluster.attached and cluster.resources["GPU"] > 1:
            needs = dict.fromkeys(shape.resources, _A_SLIVER)
            return cls({"num_cpus": 0, "num_gpus": 1, "resources": needs}, {})
        node = _gpu_node(shape.resources)
        # Ray gives out the first device first.
        last = int(node["Resources"]["GPU"]) - 1
        listed = ask_gpu_node(shape.resources, _listed_devices)
        device = listed.split(",")[last] if listed else str(last)
        return cls(on_node(node["NodeID"]), dict.fromkeys(_VISIBLE, device))

    def consume(self, work: Callable[[], TimedPass]) -> TimedPass:
        timed_pass: TimedPass = ray.get(self._start(_call, work))
        return timed_pass

    def stream(self, work: Callable[[], Generator[T]]) -> Generator[T]:
        items = self._start(_iterate, work)
        try:
            yield from map(ray.get, items)
        finally:
            ray.cancel(items)
            ray.wait([items.completed()], timeout=_CANCEL_S)

    def _start(self, run: Callable[..., object], work: object) -> Any:
        # By default a GPU task gets a new process every time, which would undo the warm-up.
        task: Any = ray.remote(max_calls=0, max_retries=0, **self.options)(run)
        return task.remote(work, ray.data.DataContext.get_current(), self.variables)


def _listed_devices() -> str | None:
    return next(filter(None, map(os.environ.get, _VISIBLE)), None)


def _call(work: Callable[[], T], context: Any, variables: dict[str, str]) -> T:
    # A script loads this module, and may set variables for Ray Data before it imports that.
    from pytest_raytrain.ray_compat.data import set_data_context

    set_data_context(context)
    with environment(variables):
        return work()


def _iterate(
    work: Callable[[], Generator[T]], context: Any, variables: dict[str, str]
) -> Generator[T]:
    with environment(variables):  # The generator's body runs only once `_call` has returned.
        yield from _call(work, context, variables)
