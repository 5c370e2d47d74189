"""Six tests of a user's Ray Data pipelines, each with one mistake and one harmless refactoring.

`planted.py` describes the variants, and `verdicts.py` copies this file into a project.
"""

import json
import os
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import ray.data

from pytest_raytrain import Cluster, S3Store, Throughput, cluster_fixture

MISTAKEN = os.environ.get("VARIANT") == "mistaken"
REFACTORED = os.environ.get("VARIANT") == "refactored"
cluster = cluster_fixture(num_cpus=int(os.environ.get("CPUS", 2)))

Batch = dict[str, Any]


def numbered(rows: int, blocks: int | None = None) -> Any:
    """Without `blocks`, Ray chooses their number by the cluster's size."""
    return ray.data.range(rows, override_num_blocks=blocks)


def add_tax(sales: Batch) -> Batch:
    return {"shop": sales["shop"], "gross": sales["net"] * 1.2}


def test_sales(throughput: Throughput, cluster: Cluster, s3_store: S3Store, tmp_path: Path) -> None:
    chance, rows, filesystem = np.random.default_rng(0), 50_000, s3_store.filesystem
    for day in range(4):
        columns = {"shop": chance.integers(500, size=rows), "net": chance.random(rows)}
        columns |= {f"attribute_{number}": chance.random(rows) for number in range(14)}
        path = s3_store.path(f"sales/{day}.parquet")
        pq.write_table(pa.table(columns), path, filesystem=filesystem)

    def job() -> None:
        needed = None if MISTAKEN or REFACTORED else ["shop", "net"]
        folder = s3_store.path("sales")
        sales: Any = ray.data.read_parquet(folder, filesystem=filesystem, columns=needed)
        if REFACTORED:
            sales = sales.select_columns(["shop", "net"])
        sales.map_batches(add_tax, batch_size=None).write_parquet(str(tmp_path))

    measured = throughput.job(job)
    assert measured.rows == 4 * rows * measured.rounds


def keep_clicks(events: Batch) -> Batch:
    is_click = events["id"] % 10 == 0
    return {name: values[is_click] for name, values in events.items()}


def featurise(events: Batch) -> Batch:
    return events | {"features": np.sin(np.outer(events["id"], np.arange(64))).astype(np.float32)}


def fourier_features(events: Batch) -> Batch:
    angles = events["id"][:, None] * np.arange(64)
    return {"id": events["id"], "features": np.sin(angles).astype(np.float32)}


@pytest.mark.parametrize("rows", [200_000, 1000], ids=["usual", "resized"])
def test_events(throughput: Throughput, cluster: Cluster, tmp_path: Path, rows: int) -> None:
    steps: list[Callable[[Batch], Batch]]
    steps = [keep_clicks, fourier_features if REFACTORED else featurise]

    def job() -> None:
        events = numbered(rows)
        for step in reversed(steps) if MISTAKEN else steps:
            events = events.map_batches(step, batch_size=4096)
        events.write_parquet(str(tmp_path))

    measured = throughput.job(job)
    assert measured.rows == rows // 10 * measured.rounds


def render(batch: Batch) -> Batch:
    chance = np.random.default_rng(batch["id"][0])
    return {"image": chance.integers(256, size=(len(batch["id"]), 56, 56, 3), dtype=np.uint8)}


def crop(batch: Batch) -> Batch:
    return {"image": batch["image"][:, 4:52, 4:52]}


def mirror(batch: Batch) -> Batch:
    return {"image": np.ascontiguousarray(batch["image"][:, :, ::-1])}


def augment(batch: Batch) -> Batch:
    images = mirror(crop(batch))["image"]
    return {"image": images.astype(np.float32) if MISTAKEN else images}


def test_pictures(throughput: Throughput, cluster: Cluster) -> None:
    pictures = numbered(128_000, blocks=500).map_batches(render, batch_size=None)
    for change in (crop, mirror) if REFACTORED else (augment,):
        pictures = pictures.map_batches(change, batch_size=None)
    throughput.stream(lambda: pictures.iter_batches(batch_size=64), step_s=0.01)


def calibrate(readings: Batch) -> Batch:
    return readings | {"signal": np.cos(np.outer(readings["id"], np.arange(32)))}


def export(readings: Any, folder: Path) -> None:
    readings.write_parquet(str(folder))


def test_sensors(throughput: Throughput, cluster: Cluster, tmp_path: Path) -> None:
    def job() -> None:
        readings = numbered(100_000).map_batches(calibrate, batch_size=2048)
        if not MISTAKEN:
            readings = readings.materialize()
        if REFACTORED:
            export(readings, tmp_path)
        strongest = max(part["signal"].max() for part in readings.iter_batches(batch_size=8192))
        assert strongest == 1
        if not REFACTORED:
            readings.write_parquet(str(tmp_path))

    measured = throughput.job(job)
    assert measured.rows == 100_000 * measured.rounds


def download_names(store: S3Store) -> list[str]:
    body = store.client.get_object(Bucket=store.bucket, Key=store.key("names.json"))["Body"]
    names: list[str] = json.load(body)
    return names


def attach_names(items: Batch, store: S3Store) -> Batch:
    if MISTAKEN:
        return items | {"name": [download_names(store)[item] for item in items["id"]]}
    names = download_names(store)
    return items | {"name": [names[item] for item in items["id"]]}


class Catalogue:
    def __init__(self, store: S3Store) -> None:
        self._store = store

    def look_up(self, items: Batch) -> Batch:
        return items | {"name": np.array(download_names(self._store))[items["id"]]}


def test_shelves(throughput: Throughput, cluster: Cluster, s3_store: S3Store) -> None:
    names = json.dumps([f"Article number {number}" for number in range(5000)]).encode()
    s3_store.client.put_object(Bucket=s3_store.bucket, Key=s3_store.key("names.json"), Body=names)
    items = numbered(512, blocks=4)
    if REFACTORED:
        named = items.map_batches(Catalogue(s3_store).look_up, batch_size=32)
    else:
        named = items.map_batches(attach_names, batch_size=32, fn_kwargs={"store": s3_store})
    measured = throughput.ingest(lambda: named.iter_batches(batch_size=64))
    assert measured.rows == 512 * measured.rounds


def rate_pages(batch: Batch) -> Batch:
    pages = [np.random.default_rng(page).bytes(1000).hex() for page in batch["id"]]
    rated = {"id": batch["id"], "quality": [zlib.crc32(page.encode()) for page in pages]}
    return rated | {"page": pages} if MISTAKEN else rated


def to_listing(batch: Batch) -> Batch:
    return {"id": batch["id"], "quality": batch["quality"] / 2**32}


def test_crawl(throughput: Throughput, cluster: Cluster) -> None:
    def job() -> Any:
        rated = numbered(20_000).map_batches(rate_pages, batch_size=1024)
        if REFACTORED:
            return rated.map_batches(to_listing, batch_size=None).sort("quality")
        return rated.sort("quality").map_batches(to_listing, batch_size=None)

    measured = throughput.job(job)
    assert measured.rows == 20_000 * measured.rounds
