"""The training loop and its tasks, on two real ranks. Fits are slow, so each shows much."""

import json
import math
import time
from pathlib import Path

import pytest
import ray.train
import torch
from builders import picture, write_files

from pytest_raytrain import RaytrainError
from pytest_raytrain.measure.events import Events
from pytest_raytrain.measure.ranks.meter import Meter
from pytest_raytrain.measure.ranks.metered import observing
from pytest_raytrain.storage.session import open_storage
from pytest_raytrain.workloads import (
    ImageTrainingCase,
    Loader,
    MockLoader,
    RayDataLoader,
    Recsys,
    ShuffledTabular,
    Task,
    Training,
)
from pytest_raytrain.workloads.training.loop import Loop

pytestmark = pytest.mark.throughput(max_rounds=1)


def rank():
    return ray.train.get_context().get_world_rank()


class Watched:
    """Leaves each rank's row ids and replicated weights in a folder, and can fail once."""

    folder: Path
    fails_at = None
    steps = 0

    def loss(self, model, batch):
        if model.training:
            self.steps += 1
            if (
                self.steps == self.fails_at
                and rank() == 0
                and not (self.folder / "failed").exists()
            ):
                (self.folder / "failed").touch()
                raise OSError("once")
            with (self.folder / f"ids{rank()}").open("a") as file:
                file.write(json.dumps(batch.get("row_id", torch.zeros(0)).tolist()) + "\n")
        return super().loss(model, batch)

    def optimisers(self, model):
        made = super().optimisers(model)
        weights = [w for one in made for group in one.param_groups for w in group["params"]]
        made[-1].register_step_post_hook(
            lambda *_: torch.save([w.detach() for w in weights], self.folder / f"weights{rank()}")
        )
        return made

    def ids(self, rank):
        lines = (self.folder / f"ids{rank}").read_text().splitlines()
        return [row for line in lines for row in json.loads(line)]

    def ranks_agree(self):
        first, second = (torch.load(self.folder / f"weights{rank}") for rank in (0, 1))
        return len(first) > 0 and all(map(torch.equal, first, second))


class Line(Task):
    def rows(self):
        return {"train": 70, "val": 10}

    def read(self, split, shard, shards, epoch):
        for row in range(shard, self.rows()[split], shards):
            x = torch.tensor([math.sin(row)])
            yield {"row_id": row, "x": x, "y": 3 * x + 1}

    def model(self, device):
        return torch.nn.Linear(1, 1)

    def loss(self, model, batch):
        return torch.nn.functional.mse_loss(model(batch["x"]), batch["y"])

    def optimisers(self, model):
        return [torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.5)]


class Uneven(Loader):
    """Five sevenths of the rows go to rank 0."""

    def batches(self, task, split, batch_size, device):
        rows = [row for row in task.read(split, 0, 1, 0) if (row["row_id"] % 7 >= 5) == rank()]
        return torch.utils.data.DataLoader(rows, batch_size)


def watched(task_cls, folder, *args, fails_at=None, **kwargs):
    task = type("WatchedTask", (Watched, task_cls), {})(*args, **kwargs)
    task.folder, task.fails_at = folder, fails_at
    return task


def test_a_task_and_a_loader_of_ones_own_with_uneven_shards_and_a_restart(
    throughput, make_trainer, ray_mock_gpu_cluster, s3_store, tmp_path
):
    task = watched(Line, tmp_path, fails_at=7)
    training = Training(task=task, loader=Uneven(), epochs=5, batch_size=10, validate_every=3)
    measured = throughput.fit(
        lambda: training.trainer(make_trainer, num_workers=2, max_failures=1, storage=s3_store)
    )
    (fit,) = measured.fits
    epochs = fit.result.return_value
    assert [(one["rows"], one["steps"]) for one in epochs] == [(70, 5 * n) for n in range(1, 6)]
    for name in ("loss", "val_loss"):
        losses = [epoch[name] for epoch in epochs]
        assert losses == sorted(losses, reverse=True)
        assert losses[-1] < losses[0] / 20
    assert task.ranks_agree()
    # One epoch before the failure, then one to warm up.
    assert (fit.restarts, measured.rounds, measured.rows) == (1, 3, 210)
    assert [worker["rows"] for worker in fit.workers] == [150, 60]
    assert fit.result.checkpoint.path.startswith(s3_store.path())
    laps = ["epoch", "step", "first_batch"]
    assert fit.timers.keys() == {
        *(f"{phase}.{name}" for phase in ("train", "val") for name in laps),
        "train.later_batches",
        *(f"checkpoint_{name}" for name in ("save", "report", "download", "load")),
    }
    assert all(
        0 <= one["min"] <= one["avg"] <= one["max"] <= one["total"] < 600
        for one in fit.timers.values()
    )


def test_shuffled_tabular_rows_come_once_an_epoch_in_a_new_order(
    throughput, make_trainer, ray_mock_gpu_cluster, s3_store, tmp_path
):
    task = watched(
        ShuffledTabular, tmp_path, s3_store, files=3, rows_per_file=335, max_cardinality=50
    )
    training = Training(task=task, epochs=3, batch_size=128, checkpoints=False)
    (fit,) = throughput.fit(lambda: training.trainer(make_trainer, num_workers=2)).fits
    epochs = fit.result.return_value
    assert [(epoch["rows"], epoch["left_out"]) for epoch in epochs] == [(1004, 1)] * 3
    ids = [task.ids(rank) for rank in (0, 1)]
    orders = [ids[0][start : start + 502] + ids[1][start : start + 502] for start in (0, 502, 1004)]
    assert [len(set(order) & set(range(1005))) for order in orders] == [1004] * 3
    assert len(set(map(tuple, orders))) == 3
    assert epochs[-1]["loss"] < epochs[0]["loss"]
    assert task.ranks_agree()
    statistics = fit.workers[1]["ray_data"]["train"]
    assert statistics.keys() == {
        *("prefetch_s", "fetch_s", "block_to_batch_s", "format_s", "collate_s", "finalize_s"),
        *("blocked_s", "user_code_s", "producer_rows_per_s"),
    }
    assert all(0 <= value < math.inf for value in statistics.values())
    assert min(statistics["user_code_s"], statistics["producer_rows_per_s"]) > 0
    for round_ in throughput._test.observed().measurement.runs[0].rounds:
        assert any("Shuffle" in name for name in round_.stages.preprocess)
        assert round_.stages.consumer.keys() >= {"fetch", "collate", "step"}
        assert round_.samples.keys() >= {"spilled_bytes", "store_cpu_share"}


def test_dlrm_learns_with_sharded_embeddings(
    require, throughput, make_trainer, ray_mock_gpu_cluster, s3_store, tmp_path
):
    require(Recsys.unavailable() is None, "TorchRec")
    sizes = {"files": 3, "rows_per_file": 1024, "max_cardinality": 100, "embedding_size": 8}
    task = watched(Recsys, tmp_path, s3_store, **sizes)
    training = Training(task=task, loader=RayDataLoader(), epochs=3, batch_size=128)
    (fit,) = throughput.fit(lambda: training.trainer(make_trainer, num_workers=2)).fits
    losses = [epoch["loss"] for epoch in fit.result.return_value]
    assert losses == sorted(losses, reverse=True)
    assert task.ranks_agree()
    with fit.result.checkpoint.as_directory() as folder:
        saved = [torch.load(Path(folder, f"rank{rank}.pt"))["weights"] for rank in (0, 1)]
    tables = [
        {name for name in own if "embedding_bags" in name and name.count(":") == 1} for own in saved
    ]
    assert (len(tables[0] | tables[1]), tables[0] & tables[1]) == (26, set())
    assert all(tables)


def test_each_rank_returns_what_the_mock_loader_and_the_switches_did(
    run_on_workers, ray_a100_cluster
):
    class Mocked(Line):
        def mock_batch(self, rows):
            return {"x": torch.ones(rows, 1), "y": torch.ones(rows, 1)}

    def look(config):
        found = {}
        for name, value in config.items():
            plan = {"loader": MockLoader(), "epochs": 1, "batch_size": 10, "checkpoints": False}
            meter = Meter(time.perf_counter, lambda index: None)
            with observing(Events(time.perf_counter, [meter])):
                (epoch,) = Loop(Training(task=Mocked(), **plan, **{name: value})).run()
            (lap,) = meter.finish().rounds
            computed = [key for key in ("loss", "val_loss") if epoch[key] is not None]
            found[name] = (epoch["rows"], computed, lap.timers.get("accelerator"))
        return rank(), list(ray.get_runtime_context().get_assigned_resources()), found

    workers = min(2, int(ray_a100_cluster.resources["GPU"]))
    config = {"skip_train_step": True, "skip_val_step": True, "emulate": "a100-resnet50"}
    values = run_on_workers(look, num_workers=workers, train_loop_config=config)
    assert [number for number, _, _ in values] == list(range(workers))
    _, held, found = values[-1]
    assert "accelerator_type:A100" in held
    assert found["skip_train_step"] == (70, ["val_loss"], None)
    assert found["skip_val_step"] == (70, ["loss"], None)
    rows, computed, slept = found["emulate"]
    assert (rows, computed, slept.count) == (70, [], math.ceil(7 / workers))
    assert slept.total >= 70 / workers * 0.435 / 400


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"task": Line}, "instance of a Task"),
        ({"loader": "torch"}, "instance of a Loader"),
        ({"epochs": 0}, "epochs must be"),
        ({"emulate": "h100"}, "a100-resnet50"),
        ({"emulate": 0.1, "skip_train_step": True}, "not both"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(RaytrainError, match=message):
        Training(**{"task": Line(), **settings})


def test_a_streamed_case_is_one_epoch_in_rounds_of_whole_steps(
    throughput, make_trainer, ray_mock_gpu_cluster, tmp_path
):
    write_files(tmp_path, {"a/1.jpg": picture(1, size=(8, 8))})
    sizes = {"rows": 7, "batch_size": 2, "epochs": 3}
    case = ImageTrainingCase(source="jpeg", step="a100-resnet50", measure="stream", **sizes)
    with open_storage("moto", None) as storage:
        measured = throughput.fit(
            case.prepare(storage.stage_images(str(tmp_path), 1), make_trainer)
        )
    fit = measured.fits[-1]
    assert [epoch["rows"] for epoch in fit.result.return_value] == [28]
    assert [one["rows"] for one in fit.workers[0]["rounds"]] == [4, 4]
    assert 0 < measured.metrics["accelerator_utilisation"] <= 1
