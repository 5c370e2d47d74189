"""Reads the machines of an attached cluster, where the work is done."""

import os
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import psutil
import ray

from pytest_raytrain.cluster.gpus import SEEING_ALL
from pytest_raytrain.cluster.on_node import ask_actors, live_nodes, on_node
from pytest_raytrain.measure.instruments import Instrument, Readings
from pytest_raytrain.measure.instruments.sampler import Sampler
from pytest_raytrain.measure.machine import local_facts
from pytest_raytrain.model.measurement import Reading


def _working_nodes() -> list[dict[str, Any]]:
    """Leaves out a head without CPUs or GPUs, which does none of the work."""
    alive = live_nodes()
    return [node for node in alive if {"CPU", "GPU"} & node["Resources"].keys()] or alive


def node_facts() -> list[dict[str, str]]:
    nodes = _working_nodes()
    asked = [ray.remote(local_facts).options(**on_node(node["NodeID"])).remote() for node in nodes]
    return [
        facts | {"ray_cpus": f"{node['Resources'].get('CPU', 0):g}"}
        for facts, node in zip(ray.get(asked), nodes, strict=True)
    ]


class _NodeSampler(Sampler):
    def __init__(self, driver: tuple[int, float]) -> None:
        # Several nodes may share one machine, so all of Ray counts as ours, and the driver too.
        roots = [
            process.pid
            for process in psutil.process_iter(["name", "create_time"])
            if process.info["name"] in ("raylet", "gcs_server")
            or (process.pid, process.info["create_time"]) == driver
        ]
        super().__init__([os.getppid(), *roots])


class NodeProbe(Instrument):
    def __init__(self, *, gpus: bool) -> None:
        driver = (os.getpid(), psutil.Process().create_time())
        sampler: Any = ray.remote(runtime_env=SEEING_ALL if gpus else {})(_NodeSampler)
        nodes = [node["NodeID"] for node in _working_nodes()]
        self._samplers = [sampler.options(**on_node(node)).remote(driver) for node in nodes]
        if gpus:
            ask_actors(self._samplers, "watch_gpus")

    def start(self) -> None:
        ask_actors(self._samplers, "start")

    def stop(self, rounds: int = 1) -> Readings:
        answers = ask_actors(self._samplers, "stop")
        return Readings(combine([Reading(**fields) for fields in answers]))

    def close(self) -> None:
        for sampler in self._samplers:
            ray.kill(sampler)


def combine(readings: Sequence[Reading]) -> Reading | None:
    """Returns the mean of the nodes, each weighted by the work that it did, with their peaks."""
    if not readings:
        return None
    weights = [reading.own + 0.01 for reading in readings]
    shared = set.intersection(*(set(reading.probes) for reading in readings))
    cores: dict[str, Any] = {
        name: round(fmean([getattr(reading, name) or 0 for reading in readings], weights), 3)
        for name in ("cpus", "own", "busiest", "others", "steal", "waited")
    }
    probes = {name: fmean([node.probes[name] for node in readings], weights) for name in shared}

    def known(name: str) -> list[Any]:
        return [value for reading in readings if (value := getattr(reading, name)) is not None]

    peaks: dict[str, Any] = {
        name: max(known(name), default=None)
        for name in ("memory", "gpu", "gpu_memory", "gpu_unread", "coarse")
    }
    return Reading(probes=probes, gpu_least=min(known("gpu_least"), default=None), **peaks, **cores)
