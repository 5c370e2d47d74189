"""Measures the case that $CASE names, after the change that the prediction in $CHANGE assumes."""

import contextlib
import json
import math
import os
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow
import pytest
import ray.data
import ray.train
from ray.data.block import BlockMetadata

from benchmarks.advice.known_limits import CASES, MAP, MODEL, READ, STORE, Case
from benchmarks.advice.throttle import throttled
from pytest_raytrain import Cluster, MakeTrainer, S3Store, Throughput, metered

_BATCH_ROWS, _BLOCK_BATCHES = 50, 4
_BLOCK_ROWS = _BLOCK_BATCHES * _BATCH_ROWS
_OBJECT_BYTES = 2_000_000
_FIELDS = {READ: "read", MAP: "transform", MODEL: "model", "collate": "collate", "step": "step"}


def changed(case: Case, prediction: dict[str, Any] | None) -> Case:
    if prediction is None:
        return case
    if prediction["stage"] == STORE:
        return replace(case, store_bytes_per_s=math.inf)
    free: dict[str, Any] = {_FIELDS[prediction["stage"]]: int}
    return {
        None: replace(case, **free),
        "task": replace(case, halved=(prediction["stage"], *prediction["fused_with"])),
        "actor": replace(case, actors=prediction["count"]),
        "thread": replace(case, prefetch=prediction["count"]),
    }[prediction["workers"]]


def num_cpus(case: Case, stage: str) -> float:
    return 0.5 if stage in case.halved else 1.0


def dataset_of(case: Case, store: S3Store | None) -> Any:
    def read() -> list[pyarrow.Table]:
        for _ in range(_BLOCK_BATCHES):
            case.read()
        return [pyarrow.table({"id": range(_BLOCK_ROWS)})]

    class BlocksDatasource(ray.data.Datasource):
        def estimate_inmemory_data_size(self) -> None:
            return None

        def get_read_tasks(self, *_: Any, **__: Any) -> list[ray.data.ReadTask]:
            metadata = BlockMetadata(_BLOCK_ROWS, None, None, None)
            return [ray.data.ReadTask(read, metadata) for _ in range(case.blocks)]

    class FilesDatasource(BlocksDatasource):
        def get_read_tasks(self, *_: Any, **__: Any) -> list[ray.data.ReadTask]:
            metadata = BlockMetadata(_BLOCK_ROWS, None, None, None)
            return [ray.data.ReadTask(download, metadata) for _ in range(case.blocks)]

    def download() -> list[pyarrow.Table]:
        assert store
        store.client.get_object(Bucket=store.bucket, Key=store.key("block"))["Body"].read()
        return read()

    def transform(batch: Any) -> Any:
        for _ in range(len(batch["id"]) // _BATCH_ROWS):
            case.transform()
        return batch

    class Model:
        def __call__(self, batch: Any) -> Any:
            assert case.model
            case.model()
            return batch

    source: Any = FilesDatasource if store else BlocksDatasource
    dataset = ray.data.read_datasource(
        source(), override_num_blocks=case.blocks, num_cpus=num_cpus(case, READ)
    ).map_batches(
        transform, batch_size=None if case.fused else _BATCH_ROWS, num_cpus=num_cpus(case, MAP)
    )
    if case.model:
        # Actors that take a whole CPU each would leave none for the tasks that feed them.
        pool = ray.data.ActorPoolStrategy(size=case.actors)
        dataset = dataset.map_batches(Model, batch_size=_BATCH_ROWS, compute=pool, num_cpus=0.25)
    return dataset


def stepped(case: Case, rows: Any) -> Iterator[Any]:
    def collate(batch: Any) -> Any:
        case.collate()
        return batch

    batches: Iterable[Any] = rows.iter_torch_batches(
        batch_size=_BATCH_ROWS, prefetch_batches=case.prefetch, collate_fn=collate
    )
    for batch in metered(batches, round_steps=20):
        case.step()
        yield batch


# One round of a job lasts as long as all of a stream's.
@pytest.mark.throughput(min_rounds=1 if "job" in os.environ.get("CASE", "") else 5)
def test_pipeline(
    throughput: Throughput,
    ray_cluster: Cluster,
    make_trainer: MakeTrainer,
    request: pytest.FixtureRequest,
    tmp_path: Path,
) -> None:
    case = changed(CASES[os.environ["CASE"]], json.loads(os.environ["CHANGE"]))
    with contextlib.ExitStack() as stack:
        store = None
        if case.store_bytes_per_s:
            store = request.getfixturevalue("s3_store")
            body = os.urandom(_OBJECT_BYTES)
            store.client.put_object(Bucket=store.bucket, Key=store.key("block"), Body=body)
            store = stack.enter_context(throttled(store, case.store_bytes_per_s))
        dataset = dataset_of(case, store)

        def train() -> None:
            for _ in stepped(case, ray.train.get_dataset_shard("train")):
                pass

        if case.way == "fit":
            throughput.fit(lambda: make_trainer(train, datasets={"train": dataset}), train_s=15)
        elif case.way == "job":
            throughput.job(
                lambda: dataset.write_parquet(
                    str(tmp_path), ray_remote_args={"num_cpus": num_cpus(case, "Write")}
                ),
                setup=lambda: shutil.rmtree(tmp_path, ignore_errors=True),
            )
        else:
            throughput.stream(lambda: stepped(case, dataset))
