"""These run wherever there is a CUDA device, and are skipped elsewhere."""

from pathlib import Path

import pytest
import ray.data
import torch

from pytest_raytrain.measure.batches import time_call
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
