"""The counts of real pipelines, against figures that follow from their data."""

import contextlib
import io
import shutil
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import ray.data
import ray.train
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from waiting import wait_for

from pytest_raytrain import metered
from pytest_raytrain.measure.counting.work import StreamCounter, counted_pass
from pytest_raytrain.measure.jobs import time_job
from pytest_raytrain.plugin.stash import MEASURED_TEST
from pytest_raytrain.ray_compat.datasets.lines import noting_lines
from pytest_raytrain.storage.embedded import start_server
from pytest_raytrain.storage.traffic import traffic_of

counts_torch = pytest.mark.skipif(
    not hasattr(TorchDispatchMode, "ignore_compile_internals"), reason="this torch is not counted"
)
one_round = pytest.mark.throughput(max_rounds=1)


def numbers(rows=1000, blocks=4):
    return ray.data.range(rows, override_num_blocks=blocks)


def widen(batch):
    return {"id": batch["id"], "wide": np.zeros(len(batch["id"]), np.float64)}


def halve(batch):
    return {name: column[::2] for name, column in batch.items()}


def counts_of(job):
    with noting_lines():
        return counted_pass(partial(time_job, job)).counts


def values(counts):
    return {name: count.value for name, count in counts.items()}


def counts_in(request):
    return request.node.stash[MEASURED_TEST].observed().measurement.counts


def test_each_fused_step_is_counted_for_a_row_of_the_test(ray_cluster, tmp_path):
    def job():
        rows = numbers().map_batches(widen)
        rows.map_batches(halve).write_parquet(tmp_path)

    counts = counts_of(job)
    expected = {"read_bytes": 16, "operator_bytes": 32, "operator_rows": 4, "pipeline_runs": 1}
    assert values(counts) == expected
    place = counts["operator_bytes"].places["MapBatches(widen)"]
    assert (place.value, place.line) == (32, f"{__file__}:{job.__code__.co_firstlineno + 1}")


def test_splitting_or_keeping_a_dataset_moves_no_more_bytes_and_a_sort_does(ray_cluster):
    def moved(job):
        return counts_of(job)["operator_bytes"].value

    assert moved(lambda: numbers().map_batches(widen).map_batches(lambda batch: batch)) == 16
    assert moved(lambda: numbers().materialize().map_batches(widen)) == 16
    assert moved(lambda: numbers().map_batches(widen).sort("id")) == 32


def test_what_was_read_ahead_of_a_limit_is_not_counted(ray_cluster):
    counts = counts_of(lambda: numbers(4000, 8).map_batches(halve).limit(10))
    assert (counts["read_bytes"].value, counts["operator_rows"].value) == (16, 2)


def test_a_task_that_is_still_running_gives_the_figures_of_a_finished_one(ray_cluster):
    """The one batch fills many blocks, of which the consumer has only the first."""
    rows = numbers(100_000, 1).map_batches(widen, batch_size=100_000)
    rows.context.target_max_block_size = 1000
    counter = StreamCounter()
    with counter.counting(), contextlib.closing(iter(rows.iter_batches(batch_size=5))) as batches:
        counter.batch_ready(next(batches), 5)
        assert counter.finish()["operator_rows"].value == pytest.approx(1, abs=0.05)


def test_a_second_run_has_both_lines(ray_cluster, tmp_path):
    def job():
        rows = numbers().map_batches(widen)
        rows.count()
        rows.write_parquet(tmp_path)

    runs, first = counts_of(job)["pipeline_runs"], job.__code__.co_firstlineno + 2
    assert runs.value == 2
    assert runs.places["MapBatches(widen)"].line == f"{__file__}:{first} and {__file__}:{first + 1}"


@counts_torch
@one_round
def test_a_stream_counts_a_delivered_row_and_the_torch_of_its_actor(
    throughput, ray_cluster, request
):
    class Model:
        def __call__(self, batch):
            torch.ones(len(batch["id"]), 4).sin()
            yield {name: column[::2] for name, column in batch.items()}

    pool = {"compute": ray.data.ActorPoolStrategy(size=1), "num_cpus": 0}
    rows = numbers(100_000, 100).map_batches(Model, batch_size=50, **pool)
    throughput.stream(lambda: rows.iter_batches(batch_size=10), step_s=0.01)
    found = values(counts_in(request))
    assert (found["read_bytes"], found["operator_rows"]) == (16, 2)
    assert (found["tensor_bytes"], found["tensor_operations"]) == (64, 0.08)


@counts_torch
@one_round
def test_a_fit_counts_its_steps_and_its_training_dataset(throughput, make_trainer, request):
    def train():
        for _ in range(2):
            for _ in metered(ray.train.get_dataset_shard("train").iter_batches(batch_size=100)):
                torch.ones(100)
            for _ in metered(ray.train.get_dataset_shard("valid").iter_batches(), phase="val"):
                torch.ones(9999)

    datasets = {"train": numbers().map_batches(widen), "valid": numbers().map(lambda row: row)}
    throughput.fit(lambda: make_trainer(train, datasets=datasets))
    counts = counts_in(request)
    assert (counts["tensor_bytes"].value, counts["operator_bytes"].value) == (4, 16)
    assert counts["operator_rows"].places["MapBatches(widen)"].line.startswith("tests/clusters/")


@one_round
def test_a_pass_counts_what_it_asks_of_the_store(throughput, s3_store, request):
    data = io.BytesIO()
    pq.write_table(pa.table({"id": range(1000)}), data)
    name = {"Bucket": s3_store.bucket, "Key": s3_store.key("counted.parquet")}
    s3_store.client.put_object(Body=data.getvalue(), **name)
    throughput(lambda: len([s3_store.client.get_object(**name)["Body"].read() for _ in range(3)]))
    assert values(counts_in(request)) == {"store_requests": 1, "store_bytes": data.tell()}


def test_minio_tells_its_traffic_too(require):
    require(shutil.which("minio"), "minio")
    store, service = start_server("minio")
    try:
        store.client.put_object(Bucket=store.bucket, Key="a", Body=bytes(100_000))
        store.client.get_object(Bucket=store.bucket, Key="a")["Body"].read()
        assert wait_for(lambda: traffic_of(store.endpoint).requests.get("GetObject") == 1)
        sizes = traffic_of(store.endpoint).bytes
    finally:
        service.stop()
    assert sizes == {name: pytest.approx(1e5, rel=0.1) for name in ("the downloads", "the uploads")}
