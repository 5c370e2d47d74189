"""A test's use of a cluster: where its rounds run, and what would make them wait forever."""

import contextlib
import sys
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, TypeVar

import ray

from pytest_raytrain.cluster import worker_stacks
from pytest_raytrain.cluster.attached.node_probe import NodeProbe, node_facts
from pytest_raytrain.cluster.demand import shortfall, totals, with_present
from pytest_raytrain.cluster.forking import ForkSwitch
from pytest_raytrain.cluster.gpus import GpuConsumer
from pytest_raytrain.cluster.handle import Cluster
from pytest_raytrain.cluster.node_changes import NodeChanges
from pytest_raytrain.cluster.on_node import node_resources
from pytest_raytrain.cluster.shape import MOCK_GPU, Shape
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.measure.batches import TimedPass
from pytest_raytrain.measure.instruments import Instrument
from pytest_raytrain.measure.instruments.object_store import ObjectStoreUse
from pytest_raytrain.measure.instruments.probe import LocalProbe
from pytest_raytrain.measure.instruments.profiler import Collector
from pytest_raytrain.measure.loop import WorkLocation
from pytest_raytrain.measure.machine import cluster_facts, local_facts
from pytest_raytrain.process.clock import monotonic
from pytest_raytrain.process.service import Service
from pytest_raytrain.process.stacks import hangs
from pytest_raytrain.ray_compat import core, forks
from pytest_raytrain.ray_compat.deaths import deaths_so_far

T = TypeVar("T")

# Ray reports a request twice in this time, so a cancelled request is not blamed.
_GRACE_S = 3
_STORE = "object_store_memory"
_FAR_FROM_SPILLING = 0.25
_ASKING_S = 1


@dataclass(kw_only=True)
class ClusterConnection(WorkLocation):
    shape: Shape
    cluster: Cluster
    devices: list[str] = field(default_factory=list)
    """These are the names of the real GPUs."""
    service: Service | None = None
    """This is None unless this process started the cluster."""
    folder: Path | None = None
    """All workers can write here. It is None where they may be on other machines."""
    objects_on_disk: bool = False
    """This is true if /dev/shm was too small for the object store."""
    fork_switch: ForkSwitch | None = None
    """This is None where every worker starts afresh."""
    _conditions: list[Callable[[], str | None]] = field(default_factory=list, init=False)
    _stuck_since: float | None = field(default=None, init=False)
    _asked_at: float = field(default=0.0, init=False)

    @cached_property
    def facts(self) -> dict[str, str]:
        """Describes the workers' hardware."""
        facts = cluster_facts(node_facts()) if self.cluster.attached else local_facts()
        if self.devices:
            names = " + ".join(sorted(set(self.devices)))
            facts["gpu"] = f"{self.cluster.resources.get('GPU', 0):g}x {names}"
        return facts

    def instruments(self) -> list[Instrument]:
        return [ObjectStoreUse(referenced_bytes, core.store_totals, self._may_spill), self.probe()]

    def probe(self) -> Instrument:
        probe = NodeProbe if self.cluster.attached else LocalProbe
        return probe(gpus=bool(self.devices))

    def prepare_workers(self) -> bool:
        if self.fork_switch:
            # The workers are likely to need the libraries that the driver has imported.
            forks.ask_for(self.fork_switch.file.parent, sys.modules.keys())
        return self.fork_switch is not None

    def fresh_workers(self) -> contextlib.AbstractContextManager[None]:
        return self.fork_switch.off() if self.fork_switch else contextlib.nullcontext()

    def collector(self) -> Collector:
        return worker_stacks.WorkerSamples()

    def consume(self, work: Callable[[], TimedPass]) -> TimedPass:
        return self._gpu.consume(work) if self.cluster.device == "cuda" else work()

    def stream(self, work: Callable[[], Generator[T]]) -> Generator[T]:
        return self._gpu.stream(work) if self.cluster.device == "cuda" else work()

    @cached_property
    def _gpu(self) -> GpuConsumer:
        return GpuConsumer.on(self.cluster, self.shape)

    def deaths(self) -> Mapping[str, int]:
        return deaths_so_far(is_alone=not self.cluster.attached) or {}

    def has_fixed_nodes(self) -> bool:
        return not self.cluster.attached

    def why_overdue(self) -> str:
        processes = worker_stacks.of_this_job()
        text = hangs.progress(processes)
        if wanted := [totals(request) for request in core.pending_requests()]:
            text += f"\nRay had yet to find resources for: {wanted[:5]}"
        return text + hangs.places(processes)

    def insist(self, problem: Callable[[], str | None]) -> None:
        """Fails now if there is that problem, or later if nodes that join bring it."""
        if reason := problem():
            raise RaytrainError(reason)
        self._conditions.append(problem)

    def trouble(self) -> str | None:
        """Says why the test would wait forever, if it would."""
        if self.service and (failure := self.service.failure()):
            return failure
        if self._stuck_since is None and monotonic() - self._asked_at < _ASKING_S:
            return None  # Asking takes CPU from the rounds.
        for problem in self._conditions:
            if reason := problem():
                return reason
        reason, self._asked_at = self._impossible_request(), monotonic()
        if reason is None:
            self._stuck_since = None
        elif self._stuck_since is None:
            self._stuck_since = monotonic()
        elif monotonic() - self._stuck_since > _GRACE_S:
            core.remove_groups(only="PENDING")  # No signal would end a wait for a group.
            return f"A task, actor or placement group can never be scheduled: it needs {reason}."
        return None

    def possible_nodes(self) -> list[dict[str, float]] | None:
        """Returns the nodes that the cluster has or may add, or None where it does not say."""
        if not self.cluster.attached:
            return self.cluster.nodes
        possible = core.possible_nodes()
        return None if possible is None else with_present(possible, self.cluster.nodes)

    @contextlib.contextmanager
    def changing_nodes(self) -> Iterator[NodeChanges | None]:
        """Has a local cluster replace the nodes that die. An attached one does that itself."""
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
        reasons = (shortfall(request, nodes) for request in core.pending_requests())
        return next(filter(None, reasons), None)


def referenced_bytes() -> float | None:
    if not ray.is_initialized():
        return None
    total = ray.cluster_resources().get(_STORE, 0.0)
    return max(0.0, float(total - ray.available_resources().get(_STORE, 0.0)))


def describe_cluster(
    shape: Shape, address: str, devices: list[str], *, attached: bool = False
) -> Cluster:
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
