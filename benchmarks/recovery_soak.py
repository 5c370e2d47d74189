"""A hundred seeded faults of every kind in one elastic fit, on two nodes.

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

FAULTS = 100
EPOCHS = 60
# Every process of the run inherits it, also one that has lost its parent.
TAG = "RAYTRAIN_SOAK"

two_nodes = cluster_fixture(num_nodes=2, resources={"MOCK_GPU": 1})


def test_soak(
    two_nodes: object,
    make_trainer: MakeTrainer,
    train_faults: TrainFaults,
    proxied_s3_store: S3Store,
) -> None:
    # Two workers make 40 steps an epoch, and leave out a row. The last epochs have no fault of
    # their own, since some faults need data or steps still to come.
    case = RecoveryCase(
        files=3,
        rows_per_file=13_333,
        epochs=EPOCHS,
        step_s=0.1,
        spare_workers=1,
        async_upload=True,
        checkpoint_on_notice=True,
        max_failures=2 * FAULTS,
    )
    seed = int(os.environ[TAG].partition(":")[0])
    train_faults.at_random(FAULTS, seed=seed, steps=1500, kinds=KINDS)
    make = case.prepare(proxied_s3_store, make_trainer)
    recovery = train_faults.run(make, rows=39_999, epochs=EPOCHS)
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
    # Without this, Ray's process titles would overwrite the environment that we look for.
    env = {**os.environ, TAG: tag, "SPT_NOENV": "1"}
    # After each lost node, Ray Train would wait a minute for as many workers as it had.
    env["RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S"] = "10"
    status = run([*command, "--raytrain-timeout=5400"], env=env, check=False).returncode
    time.sleep(1)
    left = left_behind(tag)
    print(f"Processes left: {', '.join(left) or 'none'}")
    sys.exit(status or bool(left))
