"""Preemption and elastic training, in a user's own train function on two real nodes."""

import json
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest
import ray.train
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from pytest_raytrain import RaytrainError, cluster_fixture, metered

two_nodes = cluster_fixture(num_nodes=2, num_cpus=1, resources={"MOCK_GPU": 1})


@pytest.fixture(autouse=True)
def _short_wait(monkeypatch):
    """After a loss, Ray Train first waits this long for as many workers as it had."""
    monkeypatch.setenv("RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S", "5")


def train(config):
    """One epoch in steps of a row a rank. It resumes by counting `by` rows, or wrongly by steps."""
    context, done, noticed = ray.train.get_context(), {"rows": 0, "steps": 0}, False
    rank, ranks = context.get_world_rank(), context.get_world_size()
    if checkpoint := ray.train.get_checkpoint():
        with checkpoint.as_directory() as folder:
            done = json.loads(Path(folder, "done0").read_text())
    first = done["rows"] if config["by"] == "rows" else done["steps"] * ranks
    rows = np.arange(first, config["rows"])
    for _ in metered(
        rows[: len(rows) // ranks * ranks].reshape(-1, ranks, 1)[:, rank], row_ids=list
    ):
        # Only a pace that ends when the size is right leaves a slow machine the time that it needs.
        time.sleep(0.25 if config["is_slow"](ranks, bool(checkpoint)) else 0.001)
        done = {"rows": done["rows"] + ranks, "steps": done["steps"] + 1}
        is_due = done["steps"] in config["checkpoints"]
        if config.get("on_notice") and ray.train.get_preemption_info() and not noticed:
            is_due = noticed = True
        if is_due:
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, f"done{rank}").write_text(json.dumps(done))
                ray.train.report({}, ray.train.Checkpoint.from_directory(folder))


def maker(make_trainer, workers, max_failures=0, **config):
    return lambda: make_trainer(
        train,
        train_loop_config={"by": "rows", "is_slow": lambda *_: False} | config,
        trainer_cls=DataParallelTrainer,
        num_workers=workers,
        max_failures=max_failures,
    )


def test_a_checkpoint_on_notice_saves_the_steps_before_it(
    make_trainer, train_faults, two_nodes, monkeypatch
):
    monkeypatch.setenv("RAY_TRAIN_ENABLE_PREEMPTION_WATCHER", "1")
    config = {"rows": 400, "checkpoints": [2], "is_slow": lambda _, resumed: not resumed}
    train_faults.preempt(step=40, seconds=6)
    make = maker(make_trainer, 2, on_notice=True, **config)
    recovery = train_faults.run(make, rows=400, epochs=1)
    (cost,) = recovery.faults
    assert (cost.restarted, cost.step, recovery.lost, recovery.repeated) == (True, 40, {}, {})
    assert cost.steps_lost <= 6 / 0.25 + 2
    assert cost.lead_s == pytest.approx(6, abs=0.5)

    train_faults.preempt(step=1, seconds=600)
    with pytest.raises(RaytrainError, match="had no effect: training ended before the notice ran"):
        train_faults.run(maker(make_trainer, 2, rows=8, checkpoints=[]))
    # The node that was draining has been replaced.
    assert train_faults.run(maker(make_trainer, 2, rows=8, checkpoints=[])).rows == 8


def test_the_ledger_follows_a_trainer_that_shrinks_and_grows(make_trainer, train_faults, two_nodes):
    train_faults.lose_node(step=6)
    train_faults.add_node(step=10)
    config = {"rows": 600, "checkpoints": [4, 7], "is_slow": lambda ranks, _: ranks == 1}
    recovery = train_faults.run(maker(make_trainer, (1, 2), 1, **config), rows=600, epochs=1)
    assert [(one.workers_before, one.workers_after) for one in recovery.faults] == [(2, 1), (1, 2)]
    assert (recovery.lost, recovery.repeated, recovery.epochs[0].left_out) == ({}, {}, [599])
    assert recovery.faults[1].lead_s > recovery.faults[0].lead_s == 0
    assert list(recovery.rows_per_s_by_workers) == [1, 2]
    assert 0 < recovery.rows_per_s_by_workers[1] <= 1 / 0.25


def test_the_ledger_catches_steps_that_are_counted_across_a_resize(
    make_trainer, train_faults, two_nodes
):
    train_faults.lose_node(step=6)
    make = maker(make_trainer, (1, 2), 1, rows=20, checkpoints=[4], by="steps")
    recovery = train_faults.run(make, rows=20, epochs=1)
    assert (recovery.lost, recovery.repeated) == ({}, {0: [4, 5, 6, 7]})
    assert ray.cluster_resources()["MOCK_GPU"] == 2
