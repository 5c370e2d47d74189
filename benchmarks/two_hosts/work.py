"""Work on another host, whose every row costs `COST` times as much. The benchmark edits that."""

import hashlib
import time
from typing import Any

import pytest
import ray.data

from pytest_raytrain import Cluster, Throughput

COST = 1.0


def waits(batch: dict[str, Any]) -> dict[str, Any]:
    time.sleep(0.4 * COST)
    return batch


def computes(batch: dict[str, Any]) -> dict[str, Any]:
    hashlib.pbkdf2_hmac("sha256", b"row", b"salt", round(3_000_000 * COST))
    return batch


class Stage:
    def __init__(self, how: str) -> None:
        self._work = {"waits": waits, "computes": computes}[how]

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        return self._work(batch)


@pytest.mark.parametrize("how", ["waits", "computes"])
def test_stream(throughput: Throughput, ray_cluster: Cluster, how: str) -> None:
    # An actor has its next block queued, so that Ray's scheduling adds nothing to a row's cost.
    pool = ray.data.ActorPoolStrategy(size=1)
    rows = ray.data.range(40_000, override_num_blocks=400)
    dataset = rows.map_batches(Stage, compute=pool, fn_constructor_args=[how])
    throughput.stream(lambda: dataset.iter_batches(batch_size=100))


def test_tasks(throughput: Throughput, ray_cluster: Cluster) -> None:
    """Ray Data adds these tasks one by one, as their workers start."""
    rows = ray.data.range(500_000, override_num_blocks=5000)
    dataset = rows.map_batches(waits, batch_size=None)
    throughput.stream(lambda: dataset.iter_batches(batch_size=100))
