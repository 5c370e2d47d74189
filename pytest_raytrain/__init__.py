"""Performance tests for Ray Data and Ray Train.

Names load on first use: pytest imports this package in every run, with or without our fixtures.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pytest_raytrain.cluster.handle import Cluster
    from pytest_raytrain.errors import NotRecovered, RaytrainError
    from pytest_raytrain.faults.cost import FaultCost
    from pytest_raytrain.faults.ledger import EpochAudit
    from pytest_raytrain.faults.recovery import Recovery
    from pytest_raytrain.faults.train_faults import TrainFaults
    from pytest_raytrain.gate.rules import Gate
    from pytest_raytrain.measure.fit_details import Fit
    from pytest_raytrain.measure.metered import metered, timed
    from pytest_raytrain.measure.throughput import Measured, Throughput
    from pytest_raytrain.plugin.fixtures import cluster_fixture
    from pytest_raytrain.storage.corpus import ImageCorpus
    from pytest_raytrain.storage.store import S3Store
    from pytest_raytrain.train.trainers import MakeTrainer, RunOnWorkers
    from pytest_raytrain.workloads.suite import Suite

__all__ = [
    "Cluster",
    "EpochAudit",
    "FaultCost",
    "Fit",
    "Gate",
    "ImageCorpus",
    "MakeTrainer",
    "Measured",
    "NotRecovered",
    "RaytrainError",
    "Recovery",
    "RunOnWorkers",
    "S3Store",
    "Suite",
    "Throughput",
    "TrainFaults",
    "cluster_fixture",
    "metered",
    "timed",
]

_MODULES = {
    "Cluster": "cluster.handle",
    "EpochAudit": "faults.ledger",
    "FaultCost": "faults.cost",
    "Fit": "measure.fit_details",
    "Gate": "gate.rules",
    "ImageCorpus": "storage.corpus",
    "MakeTrainer": "train.trainers",
    "Measured": "measure.throughput",
    "NotRecovered": "errors",
    "RaytrainError": "errors",
    "Recovery": "faults.recovery",
    "RunOnWorkers": "train.trainers",
    "S3Store": "storage.store",
    "Suite": "workloads.suite",
    "Throughput": "measure.throughput",
    "TrainFaults": "faults.train_faults",
    "cluster_fixture": "plugin.fixtures",
    "metered": "measure.metered",
    "timed": "measure.metered",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
