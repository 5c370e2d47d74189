"""Reading the machines of an attached cluster, where the work is done."""

import os
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import psutil
import ray

from pytest_raytrain.cluster.gpus import SEEING_ALL
from pytest_raytrain.cluster.on_node import NodeActors, live_nodes, on_node
from pytest_raytrain.measure.instruments import Instrument, Readings
from pytest_raytrain.measure.instruments.sampler import Sampler
from pytest_raytrain.measure.machine import local_facts
from pytest_raytrain.model.measurement import Reading


def _working_nodes() -> list[dict[str, Any]]:
    """A head without CPUs or GPUs does none of the work."""
    alive = live_nodes()
    return [node for node in alive if {"CPU", "GPU"} & node["Resources"].keys()] or alive


def node_facts() -> list[dict[str, str]]:
    nodes = _working_nodes()
    facts = ray.get(
        [ray.remote(local_facts).options(**on_node(node["NodeID"])).remote() for node in nodes]
    )
    return [
        found | {"ray_cpus": f"{node['Resources'].get('CPU', 0):g}"}
        for found, node in zip(facts, nodes, strict=True)
    ]


class _NodeSampler(Sampler):
    def __init__(self, driver: tuple[int, float]) -> None:
        # Ours is the driver, if it is here, and Ray: several nodes may share one machine.
        super().__init__(
            [os.getppid()]
            + [
                process.pid
                for process in psutil.process_iter(["name", "create_time"])
                if process.info["name"] in ("raylet", "gcs_server")
                or (process.pid, process.info["create_time"]) == driver
            ]
        )


class NodeProbe(Instrument):
    def __init__(self, *, gpus: bool) -> None:
        driver = (os.getpid(), psutil.Process().create_time())
        sampler = ray.remote(runtime_env=SEEING_ALL if gpus else {})(_NodeSampler)
        nodes = [node["NodeID"] for node in _working_nodes()]
        self._samplers = NodeActors(nodes, sampler, lambda _: [driver])
        if gpus:
            self._samplers.ask("watch_gpus")

    def start(self) -> None:
        self._samplers.ask("start")

    def stop(self, rounds: int = 1) -> Readings:
        return Readings(combine([Reading(**fields) for fields in self._samplers.ask("stop")]))

    def close(self) -> None:
        self._samplers.close()


def combine(readings: Sequence[Reading]) -> Reading | None:
    """The typical node, each weighted by how much of the work it did; and the peaks of any."""
    if not readings:
        return None
    weights = [reading.own + 0.01 for reading in readings]
    shared = set.intersection(*(set(reading.probes) for reading in readings))
    cores: dict[str, Any] = {
        name: round(fmean([getattr(reading, name) or 0 for reading in readings], weights), 3)
        for name in ("cpus", "own", "busiest", "others", "steal", "waited")
    }
    probes = {name: fmean([r.probes[name] for r in readings], weights) for name in shared}
    most: dict[str, Any] = {
        name: max((v for one in readings if (v := getattr(one, name)) is not None), default=None)
        for name in ("memory", "gpu", "gpu_memory", "gpu_unread", "coarse")
    }
    known = (reading.gpu_least for reading in readings if reading.gpu_least is not None)
    return Reading(probes=probes, gpu_least=min(known, default=None), **most, **cores)
