"""A stream of tasks that sleep, so that a small machine can stand in for a cluster of any size."""

import os
import time

import pytest
import ray.data

from pytest_raytrain import Cluster, Throughput, cluster_fixture

cluster = cluster_fixture(num_cpus=int(os.environ.get("CPUS", "2")))


def featurise(batch: dict[str, object]) -> dict[str, object]:
    time.sleep(0.4)
    return batch


@pytest.mark.throughput(min_rounds=20, max_rounds=20)
def test_stream(throughput: Throughput, cluster: Cluster) -> None:
    rows = ray.data.range(4_000_000, override_num_blocks=10_000)
    rows = rows.map_batches(featurise, batch_size=None)  # type: ignore[arg-type]
    throughput.stream(lambda: rows.iter_batches(batch_size=400))
