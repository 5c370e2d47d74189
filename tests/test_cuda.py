"""These run wherever there is a CUDA device, and are skipped elsewhere."""

from pathlib import Path

import pytest
import ray.data
import ray.train.torch
import torch
from test_turns import compared

from pytest_raytrain import metered, timed
from pytest_raytrain.measure.batches import time_batches, time_call
from pytest_raytrain.measure.events import Events
from pytest_raytrain.measure.ranks.meter import Meter
from pytest_raytrain.measure.ranks.metered import observing
from pytest_raytrain.model.stage_seconds import ITERATOR
from pytest_raytrain.process.clock import monotonic
from pytest_raytrain.workloads import IngestCase, normalise_images

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.throughput(max_rounds=2)
@pytest.mark.parametrize("pin_memory", [False, True])
@pytest.mark.parametrize("loader", ["s3_parquet", "s3_tuned"])
def test_batches_arrive_on_the_device(
    throughput, ray_gpu_cluster, image_corpus, loader, pin_memory
):
    def count(batch):
        assert all(tensor.is_cuda for tensor in batch.values())
        assert torch.isfinite(batch["image"]).all()
        return len(batch["label"])

    case = IngestCase(loader=loader, batches=2, pin_memory=pin_memory)
    measured = throughput.ingest(case.prepare(image_corpus, ray_gpu_cluster), count=count)
    assert measured.rows == 64 * measured.rounds


@pytest.mark.throughput(max_rounds=2)
def test_a_stream_arrives_on_the_device(throughput, ray_gpu_cluster):
    def count(batch):
        assert batch["id"].is_cuda
        return len(batch["id"])

    dataset = ray.data.range(10**6, override_num_blocks=100)
    measured = throughput.stream(lambda: dataset.iter_torch_batches(device="cuda"), 0.05, count)
    assert measured.rows == 256 * measured.batches


@pytest.mark.throughput(max_rounds=2)
def test_a_pipeline_may_ask_for_every_gpu(throughput, ray_gpu_cluster):
    gpus = ray_gpu_cluster.resources["GPU"]
    dataset = ray.data.range(4096).map_batches(lambda rows: rows, batch_size=512, num_gpus=gpus)
    measured = throughput.ingest(lambda: dataset.iter_torch_batches(device="cuda"))
    assert measured.rows == 4096 * measured.rounds


@pytest.mark.parametrize("pin_memory", [False, True])
def test_a_copy_is_timed_until_it_has_arrived(ray_gpu_cluster, pin_memory):
    rows = ray.data.range_tensor(8, shape=(2**24,)).materialize()
    arguments = {"batch_size": 2, "device": "cuda", "pin_memory": pin_memory}
    torch.ones(1, device="cuda")
    for _ in range(2):
        done = time_batches(lambda: rows.iter_torch_batches(**arguments), 0, None)
    # No link to a GPU carries a terabyte a second, while queuing a copy takes microseconds.
    assert done.stage_totals.seconds[ITERATOR, "copy to device"] > rows.size_bytes() / 1e12


@pytest.mark.throughput(max_rounds=2)
def test_a_fit_has_the_devices_figures(throughput, ray_gpu_cluster, make_trainer):
    def train():
        matrix = torch.ones(8192, 8192, device=ray.train.torch.get_device())
        for _ in metered([[0]] * 3, round_steps=1):
            for _ in range(50):
                matrix = matrix @ matrix
            torch.distributed.all_reduce(matrix)
        return torch.distributed.get_backend()

    measured = throughput.fit(lambda: make_trainer(train))
    assert measured.fits[-1].result.return_value == "nccl"
    assert measured.metrics["gpu_utilisation"] > 0
    assert measured.metrics["peak_gpu_allocated_bytes"] >= 2 * 8192**2 * 4


def test_more_workers_than_devices_train_on_an_a100_cluster(ray_a100_cluster, run_on_workers):
    if ray_a100_cluster.accelerator == "real":
        pytest.skip("these devices are A100s")
    assert run_on_workers(lambda: ray.train.torch.get_device().type, num_workers=2) == ["cpu"] * 2


CHOSEN = """
import pytest, torch

@pytest.mark.throughput(max_rounds=1)
def test_it(throughput, ray_cluster):
    def batches():
        assert f"GPU-{torch.cuda.get_device_properties('cuda').uuid}" == %r
        return [torch.ones(2, device="cuda")]
    assert ray_cluster.resources["GPU"] == 1
    assert throughput.ingest(batches).metrics["peak_gpu_memory_bytes"] > 0
"""


def test_a_device_can_be_chosen_by_its_uuid(project):
    last = torch.cuda.get_device_properties(torch.cuda.device_count() - 1)
    project.write("test_it.py", CHOSEN % f"GPU-{last.uuid}")
    assert project.run("--gpu", CUDA_VISIBLE_DEVICES=f"GPU-{last.uuid}").status == 0


MULTIPLY = """
import mine, pytest, torch

@pytest.mark.throughput(max_rounds=3)
@pytest.mark.parametrize("share", [0.0, 0.6])
def test_multiply(throughput, share):
    matrix, memory = torch.ones(8192, 8192, device="cuda"), torch.cuda.mem_get_info()[1]
    held = torch.empty(int(share * memory), dtype=torch.uint8, device="cuda")
    throughput(lambda: len([matrix @ matrix for _ in range(mine.TIMES)][0]))
"""


def test_two_sides_take_turns_by_rounds_if_they_fit_on_the_device(repo):
    found = compared(repo, MULTIPLY, "TIMES = 2", "TIMES = 20")
    assert {name: (one["method"], one["verdict"]) for name, one in found.items()} == {
        "multiply[0.0]": ("rounds", "regressed"),
        "multiply[0.6]": ("runs", "regressed"),
    }


def test_measuring_lets_the_cpu_run_ahead_within_a_round():
    matrix, busy = torch.ones(8192, 8192, device="cuda"), []
    with observing(Events(monotonic, [Meter(monotonic, int)])):
        for _ in metered([[0]] * 6, round_steps=3):
            busy.append(not torch.cuda.current_stream().query())
            with timed("forward"):
                for _ in range(10):
                    matrix @ matrix
    assert busy == [False, True, True] * 2


@pytest.mark.throughput(max_rounds=2)
def test_a_result_has_the_devices_figures(throughput):
    def work():
        matrix = torch.ones(8192, 8192, device="cuda")
        for _ in range(100):
            matrix = matrix @ matrix
        return 1

    metrics = throughput(work).metrics
    assert metrics["gpu_utilisation"] > 0
    assert metrics["peak_gpu_memory_bytes"] > metrics["peak_gpu_allocated_bytes"] >= 2 * 8192**2 * 4


def test_the_device_normalises_as_the_cpu_does():
    pixels = torch.randint(256, (4, 3, 8, 8), dtype=torch.uint8)
    here, there = (normalise_images({"image": one})["image"] for one in (pixels, pixels.cuda()))
    torch.testing.assert_close(there.cpu(), here)


def test_the_clock_waits_for_the_device():
    finished = torch.cuda.Event()

    def work():
        matrix = torch.ones(8192, 8192, device="cuda")
        for _ in range(20):
            matrix = matrix @ matrix
        finished.record()
        return 1

    time_call(work)
    assert finished.query()


def test_the_suite_runs_with_gpu(project):
    suite = Path(__file__).parents[1] / "perf_tests"
    sizes = [f"--raytrain-set={size}" for size in ("images=128", "batches=2", "batch_size=4")]
    done = project.run(suite, "--gpu", "-k", "s3_parquet and (random_crop or large_crop)", *sizes)
    assert done.status == 0
    assert [(one["device"], "pinned" in one["test"]) for one in done.results] == [
        ("cuda", False),
        ("cuda", True),
        ("cuda", False),
    ]


def test_training_runs_with_gpu(project):
    suite = Path(__file__).parents[1] / "perf_tests"
    sizes = [f"--raytrain-set={size}" for size in ("images=8", "rows=64")]
    # A fault of a node has a cluster of its own, without GPUs.
    selection = "full and (not test_recovery or raise_error)"
    done = project.run(suite, "--gpu", "--benchmark-disable", "-k", selection, *sizes)
    assert done.status == 0
    assert {one["device"] for one in done.results if one["outcome"] == "passed"} == {"cuda"}
