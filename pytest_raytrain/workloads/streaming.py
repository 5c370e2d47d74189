"""Settings of Ray Data under which a bundled case reaches a steady rate within seconds."""

from collections.abc import Callable
from typing import Any

import ray.data

from pytest_raytrain.process.environment import environment

_READ_TASK_BYTES = 16 * 2**20
# Ray ends an idle worker that it has no core for, unless the worker owns an object.
_owned: list[object] = []


def in_small_blocks(plan: Callable[[], ray.data.Dataset], block_bytes: int) -> ray.data.Dataset:
    """Plans a dataset with small blocks. A core takes seconds to fill one of Ray's usual size."""
    parquet = {
        "RAY_DATA_PARQUET_BIN_PACKING_BYTES": str(min(block_bytes, _READ_TASK_BYTES)),
        # By default eight actors read the footers, and starting them takes seconds.
        "RAY_DATA_PARQUET_FOOTER_NUM_ACTORS": "1",
    }
    with environment(parquet):
        dataset = plan()
    context = dataset.context
    context.target_max_block_size = min(context.target_max_block_size or block_bytes, block_bytes)
    return dataset


def limit_read_ahead(dataset: ray.data.Dataset, most_bytes: int) -> None:
    """Without a limit, reading takes CPU from the first rounds, and none from the last ones."""
    limits = ray.data.ExecutionResources.for_limits(object_store_memory=most_bytes)
    dataset.context.execution_options.resource_limits = limits


def start_workers(imports: Callable[[], object], *, cores: int, spare: int) -> None:
    """Starts Ray's workers all at once. A pipeline would start some in the middle of a round."""
    count = cores + spare
    task: Any = ray.remote(num_cpus=cores * 1000 // count / 1000)(_start)
    started = [task.remote(imports) for _ in range(count)]
    # A job's first dataset starts Ray Data's own actors.
    list(ray.data.range(1).iter_batches())
    ray.get(started)


def _start(imports: Callable[[], object]) -> None:
    imports()
    _owned.append(ray.put(None))
