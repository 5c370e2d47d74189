"""Performance tests for Ray Data and Ray Train.

Names load on first use: pytest imports this package in every run, with or without our fixtures.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pytest_raytrain.cluster.handle import Cluster as Cluster
    from pytest_raytrain.errors import NotRecovered as NotRecovered
    from pytest_raytrain.errors import RaytrainError as RaytrainError
    from pytest_raytrain.faults.cost import FaultCost as FaultCost
    from pytest_raytrain.faults.ledger import EpochAudit as EpochAudit
    from pytest_raytrain.faults.recovery import Recovery as Recovery
    from pytest_raytrain.faults.train_faults import TrainFaults as TrainFaults
    from pytest_raytrain.measure.ranks.metered import metered as metered
    from pytest_raytrain.measure.ranks.metered import timed as timed
    from pytest_raytrain.measure.records import Fit as Fit
    from pytest_raytrain.measure.records import Measured as Measured
    from pytest_raytrain.model.rules import Gate as Gate
    from pytest_raytrain.plugin.fixtures import cluster_fixture as cluster_fixture
    from pytest_raytrain.storage.corpus import ImageCorpus as ImageCorpus
    from pytest_raytrain.storage.store import S3Store as S3Store
    from pytest_raytrain.throughput import Throughput as Throughput
    from pytest_raytrain.train.trainers import MakeTrainer as MakeTrainer
    from pytest_raytrain.train.trainers import RunOnWorkers as RunOnWorkers
    from pytest_raytrain.workloads.suite import Suite as Suite
else:
    _NAMES = {
        "cluster.handle": ("Cluster",),
        "errors": ("NotRecovered", "RaytrainError"),
        "faults.cost": ("FaultCost",),
        "faults.ledger": ("EpochAudit",),
        "faults.recovery": ("Recovery",),
        "faults.train_faults": ("TrainFaults",),
        "model.rules": ("Gate",),
        "measure.ranks.metered": ("metered", "timed"),
        "measure.records": ("Fit", "Measured"),
        "plugin.fixtures": ("cluster_fixture",),
        "storage.corpus": ("ImageCorpus",),
        "storage.store": ("S3Store",),
        "throughput": ("Throughput",),
        "train.trainers": ("MakeTrainer", "RunOnWorkers"),
        "workloads.suite": ("Suite",),
    }
    __all__ = sorted(name for names in _NAMES.values() for name in names)

    def __getattr__(name: str) -> object:
        for module, names in _NAMES.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
