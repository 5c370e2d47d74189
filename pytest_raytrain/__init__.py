"""Performance tests for Ray Data and Ray Train.

Names load on first use: pytest imports this package in every run, with or without our fixtures.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pytest_raytrain.cluster.handle import Cluster
    from pytest_raytrain.errors import RaytrainError
    from pytest_raytrain.gate.rules import Gate
    from pytest_raytrain.measure.throughput import Measured, Throughput
    from pytest_raytrain.plugin.fixtures import cluster_fixture
    from pytest_raytrain.storage.corpus import ImageCorpus
    from pytest_raytrain.storage.store import S3Store
    from pytest_raytrain.workloads.suite import Suite

__all__ = [
    "Cluster",
    "Gate",
    "ImageCorpus",
    "Measured",
    "RaytrainError",
    "S3Store",
    "Suite",
    "Throughput",
    "cluster_fixture",
]

_MODULES = {
    "Cluster": "cluster.handle",
    "Gate": "gate.rules",
    "ImageCorpus": "storage.corpus",
    "Measured": "measure.throughput",
    "RaytrainError": "errors",
    "S3Store": "storage.store",
    "Suite": "workloads.suite",
    "Throughput": "measure.throughput",
    "cluster_fixture": "plugin.fixtures",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
