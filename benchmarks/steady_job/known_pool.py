"""Pools that load for 10 s, and then make 500 rows a second between them."""

import time
from pathlib import Path
from typing import Any

import pytest
import ray.data

from pytest_raytrain import Cluster, Throughput

LOADING_S, ROWS_PER_S = 10, 500


class Model:
    def __init__(self, actors: int) -> None:
        time.sleep(LOADING_S)
        self._row_s = actors / ROWS_PER_S

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        time.sleep(len(batch["id"]) * self._row_s)
        return batch


@pytest.mark.parametrize(("actors", "block_rows"), [(1, 250), (2, 100), (4, 500)])
def test_pool(
    throughput: Throughput, ray_cluster: Cluster, tmp_path: Path, actors: int, block_rows: int
) -> None:
    rows = ray.data.range(1000 * block_rows, override_num_blocks=1000)
    pool = ray.data.ActorPoolStrategy(size=actors)
    scored = rows.map_batches(
        Model, batch_size=50, compute=pool, fn_constructor_args=[actors], num_cpus=0
    )
    throughput.job(lambda: scored.write_parquet(str(tmp_path)), steady=True)
