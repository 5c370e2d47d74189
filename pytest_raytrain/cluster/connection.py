"""A cluster while one test has it: where its rounds run, and what would make them wait forever."""

import contextlib
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, TypeVar

import ray

from pytest_raytrain.cluster import worker_stacks
from pytest_raytrain.cluster.demand import shortfall, totals, with_present
from pytest_raytrain.cluster.forking import ForkSwitch
from pytest_raytrain.cluster.gpus import GpuConsumer
from pytest_raytrain.cluster.handle import Cluster
from pytest_raytrain.cluster.node_changes import NodeChanges
from pytest_raytrain.cluster.node_probe import NodeProbe, node_facts
from pytest_raytrain.cluster.on_node import live_nodes
from pytest_raytrain.cluster.shape import MOCK_GPU, Shape
from pytest_raytrain.cluster.worker_samples import WorkerSamples
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.measure.batches import TimedPass
from pytest_raytrain.measure.instruments import Instrument
from pytest_raytrain.measure.instruments.object_store import ObjectStoreUse
from pytest_raytrain.measure.instruments.probe import LocalProbe
from pytest_raytrain.measure.instruments.profiler import Collector
from pytest_raytrain.measure.loop import WorkLocation
from pytest_raytrain.measure.machine import cluster_facts, local_facts
from pytest_raytrain.process import hangs
from pytest_raytrain.process.clock import monotonic
from pytest_raytrain.process.service import Service
from pytest_raytrain.ray_compat import core
from pytest_raytrain.ray_compat.deaths import deaths_so_far

T = TypeVar("T")

# Long enough for Ray to report a request twice, so that a cancelled one is not blamed.
_GRACE_S = 3
_STORE = "object_store_memory"
_FAR_FROM_SPILLING = 0.25
_ASKING_S = 1


@dataclass
class ClusterConnection(WorkLocation):
    shape: Shape
    cluster: Cluster
    devices: list[str]
    """The names of its real GPUs."""
    service: Service | None
    """None unless this process started the cluster."""
    folder: Path | None = None
    """One that all its workers can write. None where they may be on other machines."""
    objects_on_disk: bool = False
    """Whether /dev/shm was too small for the object store."""
    fork_switch: ForkSwitch | None = None
    """None where every worker starts afresh."""
    _conditions: list[Callable[[], str | None]] = field(default_factory=list, init=False)
    _stuck_since: float | None = field(default=None, init=False)
    _asked: float = field(default=0.0, init=False)

    @cached_property
    def facts(self) -> dict[str, str]:
        """The workers' hardware."""
        facts = cluster_facts(node_facts()) if self.cluster.attached else local_facts()
        if self.devices:
            names = " + ".join(sorted(set(self.devices)))
            facts["gpu"] = f"{self.cluster.resources.get('GPU', 0):g}x {names}"
        return facts

    def instruments(self) -> list[Instrument]:
        return [ObjectStoreUse(referenced_bytes, core.store_totals, self._may_spill), self.probe()]

    def probe(self) -> Instrument:
        return (NodeProbe if self.cluster.attached else LocalProbe)(gpus=bool(self.devices))

    def prepare_workers(self) -> bool:
        if self.fork_switch:
            self.fork_switch.ask_for_our_libraries()
        return self.fork_switch is not None

    @contextlib.contextmanager
    def fresh_workers(self) -> Iterator[None]:
        with self.fork_switch.off() if self.fork_switch else contextlib.nullcontext():
            yield

    def collector(self) -> Collector:
        return WorkerSamples()

    def consume(self, work: Callable[[], TimedPass]) -> TimedPass:
        return self._gpu.consume(work) if self.cluster.device == "cuda" else work()

    def stream(self, work: Callable[[], Generator[T]]) -> Generator[T]:
        return self._gpu.stream(work) if self.cluster.device == "cuda" else work()

    @cached_property
    def _gpu(self) -> GpuConsumer:
        return GpuConsumer.on(self.cluster, self.shape)

    def deaths(self) -> Mapping[str, int]:
        return deaths_so_far(is_alone=not self.cluster.attached) or {}

    def why_overdue(self) -> str:
        processes = worker_stacks.of_this_job()
        text = hangs.progress(processes)
        if wanted := [totals(request) for request in core.pending_requests()]:
            text += f"\nRay had yet to find resources for: {wanted[:5]}"
        return text + hangs.places(processes)

    def insist(self, problem: Callable[[], str | None]) -> None:
        """Fail now if there is that problem, or later if nodes that join bring it."""
        if found := problem():
            raise RaytrainError(found)
        self._conditions.append(problem)

    def trouble(self) -> str | None:
        """Why the test would wait forever, or None."""
        if self.service and (failure := self.service.failure()):
            return failure
        if self._stuck_since is None and monotonic() - self._asked < _ASKING_S:
            return None  # Asking takes CPU from the rounds.
        if found := next(filter(None, (problem() for problem in self._conditions)), None):
            return found
        reason, self._asked = self._impossible_request(), monotonic()
        if reason is None:
            self._stuck_since = None
        elif self._stuck_since is None:
            self._stuck_since = monotonic()
        elif monotonic() - self._stuck_since > _GRACE_S:
            core.remove_groups(only="PENDING")  # No signal ends a wait for one, but this does.
            return f"A task, actor or placement group can never be scheduled: it needs {reason}."
        return None

    def possible_nodes(self) -> list[dict[str, float]] | None:
        """The nodes that it has or may grow to, or None where it does not say."""
        if not self.cluster.attached:
            return self.cluster.nodes
        possible = core.possible_nodes()
        if possible is None:
            return None
        return with_present(possible, self.cluster.nodes)

    @contextlib.contextmanager
    def changing_nodes(self) -> Iterator[NodeChanges | None]:
        """Meanwhile a local cluster replaces a node that dies. Someone else's sees to its own."""
        if (service := self.service) is None:
            yield None
            return
        changes = NodeChanges(service.folder)
        with changes.allowed(lambda: service.failure() is None):
            yield changes

    def _may_spill(self, held_bytes: float) -> bool:
        smallest = min(node.get(_STORE, 0.0) for node in self.cluster.nodes)
        return held_bytes >= _FAR_FROM_SPILLING * smallest

    def _impossible_request(self) -> str | None:
        # Ray does not say whose a request is, so it is ours only if we are alone.
        if self.cluster.attached and not core.is_only_job():
            return None
        if (nodes := self.possible_nodes()) is None:
            return None
        return next(filter(None, (shortfall(one, nodes) for one in core.pending_requests())), None)


def referenced_bytes() -> float | None:
    if not ray.is_initialized():
        return None
    total = ray.cluster_resources().get(_STORE, 0.0)
    return max(0.0, float(total - ray.available_resources().get(_STORE, 0.0)))


def node_resources() -> list[dict[str, float]]:
    return [dict(node["Resources"]) for node in live_nodes()]


def described(shape: Shape, address: str, devices: list[str], *, attached: bool = False) -> Cluster:
    accelerator: Literal["none", "mock", "logical", "real"] = "none"
    if devices:
        accelerator = "real"
    elif shape.num_gpus:
        accelerator = "logical"
    elif MOCK_GPU in shape.resources:
        accelerator = "mock"
    nodes = node_resources()
    return Cluster(
        kind=shape.kind,
        accelerator=accelerator,
        address=address,
        attached=attached,
        resources=totals(nodes),
        nodes=nodes,
    )
