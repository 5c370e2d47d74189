"""Three Ray pipelines, each beside slowed copies. `record` runs this file under pytest."""

import contextlib
import functools
import hashlib
import io
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pytest
import ray.data
from PIL import Image

from pytest_raytrain import Cluster, Throughput
from pytest_raytrain.model.rules import MAX_ROUNDS
from pytest_raytrain.ray_compat.data import switch_off_reservation

BLOCKS = 8
ROWS = 256

# How much more work a row is in each copy. Ray's own overhead stays, so these are larger than the
# drops they aim at; the report gives the drops that they caused.
COPIES = {
    "cpu": {"same": 1.0, "drop10": 1.18, "drop20": 1.36, "threads": 1.0, "memory": 1.0},
    "sleep": {"same": 1.0, "drop10": 1.14, "drop20": 1.345},
    "mixed": {"same": 1.0, "drop10": 1.15, "drop20": 1.375},
}


@functools.cache
def _jpeg() -> bytes:
    coarse = np.random.default_rng(0).integers(0, 256, (125, 166, 3), dtype=np.uint8)
    encoded = io.BytesIO()
    Image.fromarray(coarse).resize((500, 375), Image.Resampling.BICUBIC).save(encoded, "JPEG")
    return encoded.getvalue()


@functools.cache
def _ballast() -> "np.ndarray[Any, Any]":
    return np.ones(64 * 2**20, dtype=np.uint8)


def _decode(rows: float) -> None:
    for _ in range(round(rows)):
        image = Image.open(io.BytesIO(_jpeg())).resize((224, 224), Image.Resampling.BILINEAR)
        ((np.asarray(image, dtype=np.float32) / 255 - 0.45) / 0.22).transpose(2, 0, 1).copy()


def _sleep(rows: float) -> None:
    time.sleep(rows * 0.0035)


def _parse_and_wait(rows: float) -> None:
    """Decodes no JPEG, so that the probes are also tried on work unlike their own."""
    line = ",".join(map(str, range(500)))
    for _ in range(round(rows * 18)):
        np.sort(np.array([float(field) for field in line.split(",")]) % 7)
    time.sleep(rows * 0.0017)


WORK: dict[str, Callable[[float], None]] = {
    "cpu": _decode,
    "sleep": _sleep,
    "mixed": _parse_and_wait,
}


@contextlib.contextmanager
def _spinning(threads: int) -> Iterator[None]:
    """Imitates an OpenMP pool with more threads than cores, which spin while they wait."""
    done = threading.Event()

    def spin() -> None:
        block = bytes(2**17)
        while not done.wait(0.002):
            hashlib.sha256(block).digest()

    pool = [threading.Thread(target=spin) for _ in range(threads)]
    for thread in pool:
        thread.start()
    yield
    done.set()
    for thread in pool:
        thread.join()


def batches(pipeline: str, copy: str) -> Any:
    work = COPIES[pipeline][copy]

    def step(batch: dict[str, Any]) -> dict[str, Any]:
        with _spinning(8 if copy == "threads" else 0):
            WORK[pipeline](len(batch["id"]) * work)
        if copy == "memory":
            for _ in range(3):
                _ballast().copy()
        return batch

    switch_off_reservation(ray.data.DataContext.get_current())
    rows = ray.data.range(ROWS, override_num_blocks=BLOCKS)
    return rows.map_batches(step, batch_size=None).iter_batches(batch_size=32)


# Every run takes the whole budget, so that a replay can stop wherever the gate would have.
@pytest.mark.throughput(min_rounds=MAX_ROUNDS, max_rounds=MAX_ROUNDS)
@pytest.mark.parametrize(
    ("pipeline", "copy"), [(name, copy) for name, copies in COPIES.items() for copy in copies]
)
def test_pipeline(throughput: Throughput, ray_cluster: Cluster, pipeline: str, copy: str) -> None:
    assert throughput.ingest(lambda: batches(pipeline, copy)).rows % ROWS == 0
