"""Every fault, in the middle of an epoch of shuffled rows, with checkpoints in S3."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest
import ray

from pytest_raytrain import Cluster, S3Store, Suite, Throughput, TrainFaults, cluster_fixture
from pytest_raytrain.workloads import RecoveryCase

if TYPE_CHECKING:  # Its import brings torch, which would slow every collection of this folder.
    from pytest_raytrain import MakeTrainer

Cases = dict[str, object]

OF_NODES = ["kill_node", "preempt", "lose_node", "add_node"]
RESTARTING = ["raise_error", "kill_worker", "kill_during_checkpoint", *OF_NODES]
LASTING = ["straggle", "s3_outage", "s3_slowdown", "s3_errors"]
EVERY: Cases = {"fault": ["kill_data_task", *LASTING[:3], *RESTARTING[:4]]}
ON_TWO_NODES: list[Cases] = [
    {"nodes": 2, "fault": "s3_errors"},
    {"nodes": 2, "fault": "kill_during_checkpoint", "async_upload": True},
    # These are the three ways to go on in the middle of an epoch.
    {"nodes": 2, "windows": 1},
    {"nodes": 2, "windows": 1, "ray_resume": True},
    {"nodes": 2, "windows": 1, "loader": "torch"},
]
# These go on training before they restart, so their steps take the same time on any machine.
PACED = {"step_s": 0.2, "batch_size": 250, "epochs": 2, "fault_step": 40}
NOTICE = {"fault": "preempt", "fault_s": 5.0, "checkpoint_every": 0}
BY_NODES: list[Cases] = [
    {**PACED, **NOTICE, "checkpoint_on_notice": [False, True]},
    {**PACED, "fault": "lose_node", "spare_workers": 1},
    {**PACED, "fault": "add_node", "spare_workers": 1, "epochs": 3},
]
STANDARD: Cases = {
    **{"rows_per_file": 250_000, "batch_size": 1000, "fault_step": 750, "fault_s": 10.0},
    **{"checkpoint_every": 200, "max_cardinality": 0},
}
# Ray 2.55 may send part of a restart to the node that was just lost, and then restart again.
RESTARTS_A_NODE = 1 if tuple(map(int, ray.__version__.split(".")[:2])) >= (2, 61) else 2

SUITE = Suite(
    RecoveryCase,
    small=[EVERY, *ON_TWO_NODES, *BY_NODES],
    standard=[*({**STANDARD, **cases} for cases in (EVERY, *ON_TWO_NODES)), *BY_NODES],
)

# With one worker on each node, training goes on only if the lost one is replaced.
two_nodes = cluster_fixture(num_nodes=2, resources={"MOCK_GPU": 1})


@pytest.fixture
def cluster(request: pytest.FixtureRequest, case: RecoveryCase) -> Cluster:
    attached = request.config.getoption("raytrain_address") or request.config.getini(
        "raytrain_address"
    )
    if attached and case.spare_workers:
        pytest.skip("only a cluster of our own can be resized")
    needs_two_nodes = (case.fault in OF_NODES or case.nodes == 2) and not attached
    chosen: Cluster = request.getfixturevalue("two_nodes" if needs_two_nodes else "ray_cluster")
    return chosen


@pytest.mark.raytrain_suite(SUITE)
def test_recovery(
    throughput: Throughput,
    cluster: Cluster,
    make_trainer: MakeTrainer,
    train_faults: TrainFaults,
    s3_store: S3Store,
    case: RecoveryCase,
    request: pytest.FixtureRequest,
) -> None:
    if case.fault.startswith("s3_") and s3_store.kind not in ("moto", "minio"):
        pytest.skip("only a store of our own can be made to fail")
    store = request.getfixturevalue("proxied_s3_store") if case.fault == "s3_errors" else s3_store
    length = {"seconds": case.fault_s} if case.fault in (*LASTING, "preempt") else {}
    getattr(train_faults, case.fault)(step=case.fault_step, **length)
    recovery = train_faults.run(
        case.prepare(store, make_trainer),
        rows=None if case.data else case.files * case.rows_per_file,
        epochs=case.epochs,
    )
    least = 1 if case.fault in RESTARTING else 0
    assert least <= recovery.restarts <= (RESTARTS_A_NODE if case.fault in OF_NODES else least)
    assert not recovery.lost
    assert not recovery.repeated
