"""Twenty seeded faults of every kind in one fit, on two nodes.

Usage: python -m benchmarks.recovery_soak [SEED]
"""

import os
import sys
import time
import uuid
from collections import Counter
from subprocess import run

import psutil

from pytest_raytrain import MakeTrainer, S3Store, TrainFaults, cluster_fixture
from pytest_raytrain.faults.plan import KINDS
from pytest_raytrain.workloads import RecoveryCase

FAULTS = 20
# Every process of the run inherits it, also one that has lost its parent.
TAG = "RAYTRAIN_SOAK"

two_nodes = cluster_fixture(num_nodes=2, resources={"MOCK_GPU": 1})


def test_soak(
    two_nodes: object, make_trainer: MakeTrainer, train_faults: TrainFaults, s3_store: S3Store
) -> None:
    # 40 steps an epoch, and a row that the equal split leaves out. The last epochs have no fault
    # of their own, since a data task can only be killed while there is data to come.
    case = RecoveryCase(files=3, rows_per_file=13_333, epochs=12, max_failures=FAULTS)
    seed = int(os.environ[TAG].partition(":")[0])
    train_faults.at_random(FAULTS, seed=seed, steps=360, kinds=KINDS)
    recovery = train_faults.run(case.prepare(s3_store, make_trainer), rows=39_999, epochs=12)
    for cost in recovery.faults:
        print(f"\n{cost.fault}: {cost.recovery_s:.1f} s, {cost.steps_lost} steps lost", end="")
    print(f"\n{dict(Counter(cost.fault.partition('(')[0] for cost in recovery.faults))}")
    print(recovery, "left out:", [len(epoch.left_out) for epoch in recovery.epochs])
    assert len(recovery.faults) == FAULTS
    assert not recovery.lost
    assert not recovery.repeated


def left_behind(tag: str) -> list[str]:
    return [
        f"{process.pid} {process.name()}"
        for process in psutil.process_iter(["environ"])
        if (process.info["environ"] or {}).get(TAG) == tag
    ]


if __name__ == "__main__":
    tag = f"{int(sys.argv[1]) if sys.argv[1:] else 0}:{uuid.uuid4()}"
    command = [sys.executable, "-m", "pytest", "-rP", "--show-capture=stdout", __file__]
    # Or Ray's process titles would overwrite the environment that we look for.
    env = {**os.environ, TAG: tag, "SPT_NOENV": "1"}
    status = run([*command, "--raytrain-timeout=1800"], env=env, check=False).returncode
    time.sleep(1)
    left = left_behind(tag)
    print(f"Processes left: {', '.join(left) or 'none'}")
    sys.exit(status or bool(left))
