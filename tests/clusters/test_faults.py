"""Real faults in a user's own train function. Without torch, a worker starts in half the time."""

import itertools
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest
import ray.data
import ray.train
from builders import format1_result
from pyarrow import fs
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from perf_tests.test_recovery import RESTARTS_A_NODE
from pytest_raytrain import NotRecovered, RaytrainError, cluster_fixture, metered
from pytest_raytrain.cluster.on_node import live_nodes
from pytest_raytrain.faults.plan import FATAL

two_nodes = cluster_fixture(num_nodes=2, num_cpus=1, resources={"MOCK_GPU": 1})


def skips_batches(config):
    """Five steps an epoch, and a checkpoint after every other. It resumes by counting batches."""
    rank, steps = ray.train.get_context().get_world_rank(), 0
    if checkpoint := ray.train.get_checkpoint():
        with checkpoint.as_directory() as folder:
            steps = json.loads(Path(folder, "steps0").read_text())["steps"]
    while steps < 5 * config["epochs"]:
        batches = itertools.islice(config["batches"](rank), steps % 5, None)
        for _ in metered(batches, row_ids="id"):
            time.sleep(0.1)
            steps += 1
            if steps % 2 == 0:
                with tempfile.TemporaryDirectory() as folder:
                    Path(folder, f"steps{rank}").write_text(json.dumps({"steps": steps}))
                    ray.train.report({}, ray.train.Checkpoint.from_directory(folder))


def in_order(rank):
    return [{"id": ids} for ids in np.arange(100).reshape(2, 5, 10)[rank]]


def from_ray_data(rank):
    return ray.train.get_dataset_shard("train").iter_batches(batch_size=10)


def maker(make_trainer, batches, epochs, **arguments):
    return lambda: make_trainer(
        skips_batches,
        train_loop_config={"batches": batches, "epochs": epochs},
        trainer_cls=DataParallelTrainer,
        num_workers=2,
        **arguments,
    )


def test_the_audit_catches_skipped_batches_of_a_new_shuffle(
    make_trainer, train_faults, ray_mock_gpu_cluster
):
    datasets = {"train": ray.data.range(100, override_num_blocks=2).random_shuffle()}
    train_faults.kill_data_task(step=1)
    train_faults.kill_worker(step=8, rank=1)
    recovery = train_faults.run(
        maker(make_trainer, from_ray_data, 3, datasets=datasets, max_failures=1)
    )
    # The dead task was in that epoch's first attempt, and Ray ran it again.
    assert [cost.restarted for cost in recovery.faults] == [False, True]
    assert [epoch.rows for epoch in recovery.epochs] == [100] * 3
    assert list(recovery.lost) == list(recovery.repeated) == [1]
    assert len(recovery.lost[1]) == len(recovery.repeated[1])


def test_too_many_faults_end_the_fit_with_its_cause_and_its_checkpoint(
    make_trainer, train_faults, ray_mock_gpu_cluster, subtests
):
    train_faults.raise_error(step=3, rank=1, error=OSError("no disk"))
    train_faults.kill_during_checkpoint(step=5)
    with pytest.raises(NotRecovered) as caught:
        train_faults.run(maker(make_trainer, in_order, 2, max_failures=1))
    cause, checkpoint = str(caught.value).splitlines()[:2]
    assert cause.endswith("checkpoint(step=5, rank=0): it was failure 2, and max_failures is 1.")
    good = Path(caught.value.checkpoint.path)
    assert checkpoint == f"The last good checkpoint is from step 4: {good}"
    assert (good / "steps0").read_text() == '{"steps": 4}'
    assert (max(good.parent.glob("checkpoint_2*")) / "steps0").read_text() == '{"step'
    assert isinstance(caught.value.__cause__, ray.train.WorkerGroupError)

    make = maker(make_trainer, in_order, 1)
    for kind, length, message in [
        ("kill_node", {}, "a node besides the driver's"),
        ("kill_data_task", {}, "a trainer with datasets"),
        ("s3_outage", {"seconds": 1}, "uses s3_store"),
        ("s3_errors", {"seconds": 1}, "through the fixture proxied_s3_store"),
        ("add_node", {}, "needs an elastic trainer"),
    ]:
        getattr(train_faults, kind)(step=1, **length)
        with subtests.test(kind), pytest.raises(RaytrainError, match=message):
            train_faults.run(make)


def test_a_node_is_replaced_and_the_store_comes_back(
    make_trainer, train_faults, two_nodes, s3_store, proxied_s3_store
):
    before = {node["NodeID"] for node in ray.nodes()}
    train_faults.straggle(step=1, rank=1, seconds=0.5, steps=2)
    train_faults.s3_outage(step=5, seconds=1.5)
    train_faults.s3_slowdown(step=9, seconds=1)
    train_faults.s3_errors(step=13, seconds=0.1, rate=0.001, errors=["throttle"])
    train_faults.kill_node(step=17)
    make = maker(make_trainer, in_order, 4, max_failures=RESTARTS_A_NODE, storage=proxied_s3_store)
    recovery = train_faults.run(make, rows=100, epochs=4)
    assert 1 <= recovery.restarts <= RESTARTS_A_NODE
    assert (recovery.rows, recovery.lost, recovery.repeated) == (400, {}, {})
    straggler, outage, slowdown, errors, node = recovery.faults
    assert (errors.failed_requests, node.failed_requests) == (1, 0)
    assert [cost.restarted for cost in recovery.faults] == [
        cost.fault.startswith(FATAL) for cost in recovery.faults
    ]
    assert min(straggler.recovery_s, outage.recovery_s - 0.5, slowdown.recovery_s) >= 1
    assert node.step == 17
    assert min(node.detect_s, node.restart_s, node.download_s, node.replay_s, node.steps_lost) > 0
    assert 2 <= recovery.goodput * recovery.seconds < recovery.seconds - node.recovery_s
    # Ray lists a killed node as alive until its health checks have failed, which may outlast a fit.
    end = time.monotonic() + 120
    while before <= (after := {node["NodeID"] for node in live_nodes()}) and time.monotonic() < end:
        time.sleep(0.5)
    assert (len(after - before), len(before - after)) == (1, 1)
    stored = s3_store.filesystem.get_file_info(fs.FileSelector(recovery.result.checkpoint.path))
    assert {info.base_name for info in stored} == {"steps0", "steps1"}


GATED = """
import os, time, numpy, pytest, ray.train, tempfile
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from pytest_raytrain import Gate, metered, timed

def train(config):
    if resumed := ray.train.get_checkpoint():
        with timed("restore"):
            time.sleep(config["restore_s"])
    for _ in range(1 if resumed else 2):
        for _ in metered([{"id": numpy.arange(5) + start} for start in (0, 5)], row_ids="id"):
            time.sleep(0.3)
        with tempfile.TemporaryDirectory() as folder:
            ray.train.report({}, ray.train.Checkpoint.from_directory(folder))

@pytest.fixture
def make(make_trainer):
    config = {"restore_s": float(os.environ["RESTORE_S"])}
    return lambda: make_trainer(
        train, train_loop_config=config, trainer_cls=DataParallelTrainer, max_failures=1
    )

@pytest.mark.throughput(max_rounds=1, metrics={"restore_s": Gate(), "first_batch_s": Gate()})
def test_gated(throughput, train_faults, make, job):  # job: blind to the tests beside this one
    train_faults.kill_worker(step=3)
    train_faults.run(make)

def test_too_late(train_faults, make):
    train_faults.kill_worker(step=4)
    train_faults.run(make)

def test_old_ray(train_faults, make, monkeypatch):
    monkeypatch.delattr(ray.train, "get_preemption_info", raising=False)
    train_faults.preempt(step=1, seconds=1)
    train_faults.run(make)

def test_not_run(train_faults):
    train_faults.kill_worker(step=1)

@pytest.mark.throughput
def test_only_marked(train_faults): pass
"""


def test_a_slower_restore_fails_the_gate_as_does_a_fault_that_never_fired(project):
    project.write("test_it.py", GATED)
    saved = project.run("-k", "gated", "--raytrain-save", RESTORE_S=0).result
    (recovery,) = saved["recoveries"]
    promised = format1_result("recovery")["recoveries"][0]
    assert recovery.keys() >= promised.keys()
    assert recovery["faults"][0].keys() >= promised["faults"][0].keys()
    assert [cost["fault"] for cost in recovery["faults"]] == ["kill_worker(step=3, rank=0)"]
    assert recovery["epochs"] == [{"rows": 10, "lost": 0, "repeated": 0, "left_out": 0}] * 2

    done = project.run("-rs", RESTORE_S=12 + 2 * saved["metrics"]["recovery_s"]["value"])
    gated, marked = done.results
    metrics = gated["metrics"]
    assert (metrics["recovery_s"]["verdict"], metrics["goodput"]["verdict"]) == ("regressed",) * 2
    assert metrics["restore_s"]["verdict"] == "regressed"
    assert metrics["first_batch_s"]["verdict"] not in (None, "new")
    lines = gated["failure"].partition("recovery_s went from")[2].splitlines()
    was = f"{saved['metrics']['recovery_load_s']['value']:.1f}"
    assert lines[1].split()[:3] == ["load", was, "→"]
    assert gated["cause"].startswith(f"recovery, load: {was} → ")
    assert " 3 failed, 1 skipped" in done.text
    assert f"Ray {ray.__version__} has no notice of preemption" in done.text
    assert marked["failure"].endswith("Add `throughput` to the test's arguments.")
    assert "recovery  detect  restart  download  load  replay  steps lost  goodput" in done.text
    assert "kill_worker(step=4, rank=0) never fired: rank 0 made 4 steps" in done.text
    assert "kill_worker(step=1, rank=0) never fired: ask for faults first" in done.text
