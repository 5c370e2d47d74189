"""Every fault, in the middle of an epoch of shuffled rows, with checkpoints in S3."""

import pytest
import ray

from pytest_raytrain import (
    Cluster,
    MakeTrainer,
    S3Store,
    Suite,
    Throughput,
    TrainFaults,
    cluster_fixture,
)
from pytest_raytrain.workloads import RecoveryCase

RESTARTING = ["raise_error", "kill_worker", "kill_during_checkpoint", "kill_node"]
LASTING = ["straggle", "s3_outage", "s3_slowdown"]
EVERY = {"fault": ["kill_data_task", *LASTING, *RESTARTING]}
STANDARD = {"rows_per_file": 250_000, "batch_size": 1000, "fault_step": 750, "fault_s": 10.0}
# Ray 2.55 may send part of a restart to the node that was just lost, and then restart again.
RESTARTS_A_NODE = 1 if tuple(map(int, ray.__version__.split(".")[:2])) >= (2, 61) else 2

SUITE = Suite(
    RecoveryCase,
    small=[EVERY],
    standard=[{**EVERY, **STANDARD, "checkpoint_every": 200, "max_cardinality": 0}],
)

# With one worker on each node, training goes on only if the lost one is replaced.
two_nodes = cluster_fixture(num_nodes=2, resources={"MOCK_GPU": 1})


@pytest.fixture
def cluster(request: pytest.FixtureRequest, case: RecoveryCase) -> Cluster:
    attached = request.config.getoption("raytrain_address") or request.config.getini(
        "raytrain_address"
    )
    own = case.fault == "kill_node" and not attached
    found: Cluster = request.getfixturevalue("two_nodes" if own else "ray_cluster")
    return found


@pytest.mark.raytrain_suite(SUITE)
def test_recovery(
    throughput: Throughput,
    cluster: Cluster,
    make_trainer: MakeTrainer,
    train_faults: TrainFaults,
    s3_store: S3Store,
    case: RecoveryCase,
) -> None:
    if case.fault.startswith("s3_") and s3_store.kind not in ("moto", "minio"):
        pytest.skip("only a store of our own can be paused")
    length = {"seconds": case.fault_s} if case.fault in LASTING else {}
    getattr(train_faults, case.fault)(step=case.fault_step, **length)
    recovery = train_faults.run(
        case.prepare(s3_store, make_trainer),
        rows=None if case.data else case.files * case.rows_per_file,
        epochs=case.epochs,
    )
    least = int(case.fault in RESTARTING)
    assert least <= recovery.restarts <= (RESTARTS_A_NODE if case.fault == "kill_node" else least)
    assert not recovery.lost
    assert not recovery.repeated
