"""What a pipeline relies on Ray Train for. Nothing here is timed: run it after upgrading Ray."""

from __future__ import annotations

import os
import tempfile
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest
import ray.data
import ray.train
from ray.train import Checkpoint, ScalingConfig, WorkerGroupError

from pytest_raytrain import Cluster, cluster_fixture

if TYPE_CHECKING:  # Its import brings torch, which would slow every collection of this folder.
    from pytest_raytrain import MakeTrainer, RunOnWorkers

A100 = "accelerator_type:A100"
four_cpus = cluster_fixture(num_cpus=4)
four_gpus = cluster_fixture(num_cpus=4, num_gpus=4, resources={"extra": 4})
four_a100s = cluster_fixture(num_cpus=4, num_gpus=4, resources={A100: 4})
needs_return_values = pytest.mark.skipif(
    not hasattr(ray.train.Result, "return_value"), reason="this Ray discards return values"
)


def rank() -> int:
    return int(ray.train.get_context().get_world_rank())


def reserved() -> dict[str, float]:
    return dict(ray.get_runtime_context().get_assigned_resources())


def in_train_worker() -> bool:
    try:
        ray.train.get_context()
    except RuntimeError:
        return False
    return True


def report_with_checkpoint(step: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, f"rank{rank()}").write_text(str(step))
        ray.train.report({"step": step}, Checkpoint.from_directory(folder))


def test_workers_get_their_rank_config_cpus_and_share_of_the_data(
    four_cpus: Cluster, run_on_workers: RunOnWorkers
) -> None:
    def look(config: dict[str, Any]) -> dict[str, Any]:
        shards = {name: ray.train.get_dataset_shard(name) for name in ("train", "val")}
        ids = {name: [row["id"] for row in shard.iter_rows()] for name, shard in shards.items()}
        inside = in_train_worker()
        return {"rank": rank(), "config": config, "cpus": reserved()["CPU"], "in": inside, **ids}

    seen = run_on_workers(
        look,
        num_workers=2,
        resources_per_worker={"CPU": 1.5},
        train_loop_config={"lr": 0.25},
        datasets={"train": ray.data.range(100), "val": ray.data.range(10)},
    )
    assert [worker["rank"] for worker in seen] == [0, 1]
    assert [worker["config"] for worker in seen] == [{"lr": 0.25}] * 2
    assert [worker["cpus"] for worker in seen] == [1.5, 1.5]
    assert [worker["in"] for worker in seen] == [True, True]
    assert not in_train_worker()
    for name, rows in (("train", 100), ("val", 10)):
        assert [len(worker[name]) for worker in seen] == [rows // 2] * 2
        assert sorted(seen[0][name] + seen[1][name]) == list(range(rows))


def test_metrics_reach_the_caller_and_a_slow_worker_ends_on_the_last_checkpoint(
    four_cpus: Cluster, make_trainer: MakeTrainer
) -> None:
    def train() -> None:
        for step in range(3):
            time.sleep(0.5 * rank())
            report_with_checkpoint(step)
        ray.train.report({"step": "dropped, as it has no checkpoint"})

    result = make_trainer(train, num_workers=2).fit()
    assert result.metrics == {"step": 2}
    with result.checkpoint.as_directory() as folder:
        steps = {path.name: path.read_text() for path in Path(folder).glob("rank*")}
    assert steps == {"rank0": "2", "rank1": "2"}


def test_a_loop_with_two_parameters_is_refused(
    four_cpus: Cluster, make_trainer: MakeTrainer
) -> None:
    with pytest.raises(ValueError, match="0 or 1 required arguments"):
        make_trainer(lambda config, extra: None).fit()


@needs_return_values
def test_the_result_has_the_first_ranks_return_value(
    four_cpus: Cluster, make_trainer: MakeTrainer
) -> None:
    result = make_trainer(lambda: f"from rank {rank()}", num_workers=2).fit()
    assert result.return_value == "from rank 0"


@needs_return_values
def test_an_unpicklable_return_value_does_not_hang_the_run(
    four_cpus: Cluster, make_trainer: MakeTrainer
) -> None:
    with pytest.raises(WorkerGroupError, match="pickle"):
        make_trainer(lambda: threading.Lock()).fit()


def test_unequal_numbers_of_reports_end_in_an_error(
    four_cpus: Cluster, make_trainer: MakeTrainer, monkeypatch: pytest.MonkeyPatch
) -> None:
    def train() -> None:
        if rank() == 0:
            ray.train.report({})

    monkeypatch.setenv("RAY_TRAIN_COLLECTIVE_TIMEOUT_S", "2")
    with pytest.raises(WorkerGroupError, match=r"not joined the collective operation: \[1\]"):
        make_trainer(train, num_workers=2).fit()


@needs_return_values
def test_a_tune_sweep_overrides_the_config_and_leaves_the_original_alone(
    four_cpus: Cluster, make_trainer: MakeTrainer, tmp_path: Path
) -> None:
    import ray.tune  # Importing it at the top would slow every collection of this folder.

    config = {"lr": 0.0, "momentum": 0.9}
    trainers = [make_trainer(lambda config: config, train_loop_config=config) for _ in range(2)]

    def trial(swept: dict[str, Any]) -> None:
        trainer = trainers[swept["lr"] - 1]  # Each trial needs a run name of its own.
        trainer.train_loop_config |= swept
        ray.tune.report(trainer.fit().return_value)

    results = ray.tune.Tuner(
        trial,
        param_space={"lr": ray.tune.grid_search([1, 2])},
        run_config=ray.tune.RunConfig(storage_path=str(tmp_path), verbose=0),
    ).fit()
    seen = results.get_dataframe()
    assert sorted(zip(seen["lr"], seen["momentum"], strict=True)) == [(1, 0.9), (2, 0.9)]
    assert config == trainers[0].train_loop_config == {"lr": 0.0, "momentum": 0.9}


@pytest.mark.parametrize(("gpus", "visible"), [(0, ""), (1, "0,1"), (0.1, "0"), (2, "0,1,2,3")])
def test_visible_devices(
    four_gpus: Cluster, run_on_workers: RunOnWorkers, gpus: float, visible: str
) -> None:
    seen = run_on_workers(
        lambda: (os.environ.get("CUDA_VISIBLE_DEVICES", ""), reserved()["extra"]),
        num_workers=2,
        resources_per_worker={"GPU": gpus, "extra": 2},
    )
    assert [sorted(devices.split(",")) for devices, _ in seen] == [visible.split(",")] * 2
    assert [extra for _, extra in seen] == [2, 2]


@pytest.mark.parametrize("accelerator", ["A100", None])
def test_an_accelerator_type_is_assigned_when_asked_for_and_only_then(
    four_a100s: Cluster, run_on_workers: RunOnWorkers, accelerator: str | None
) -> None:
    scaling = ScalingConfig(num_workers=2, use_gpu=True, accelerator_type=accelerator)
    seen = run_on_workers(reserved, scaling_config=scaling)
    assert [A100 in resources for resources in seen] == [accelerator is not None] * 2
