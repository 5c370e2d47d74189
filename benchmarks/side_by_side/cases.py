"""Four kinds of work. `record` copies this file into a repository, and edits DROP in its tree.

Each is slowed in a way whose size is known without measuring it.
"""

import itertools
import time
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pytest
import ray.data
import ray.train

from pytest_raytrain import Cluster, ImageCorpus, MakeTrainer, Throughput, metered
from pytest_raytrain.process.clock import monotonic
from pytest_raytrain.workloads import IngestCase
from pytest_raytrain.workloads.streaming import in_small_blocks, start_workers
from pytest_raytrain.workloads.transforms import IMAGE_BYTES

DROP = 0.0

WORKERS, BATCH_SIZE, ROUND_STEPS, ROUNDS = 2, 8, 9, 9
_LONGEST_BLOCK_S = 0.5


def without_some_rows(batches: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """That part of the pipeline's work is wasted."""
    made = kept = 0
    for batch in batches:
        made += len(batch["label"])
        count = round(made * (1 - DROP)) - kept
        kept += count
        yield {name: column[:count] for name, column in batch.items()}


@pytest.mark.filterwarnings("ignore:The maximum number of concurrent tasks for 'ListFiles'")
@pytest.mark.parametrize("loader", ["s3_parquet", "s3_tuned"])
def test_stream(
    throughput: Throughput, ray_cluster: Cluster, image_corpus: ImageCorpus, loader: Any
) -> None:
    case = IngestCase(loader=loader, measure="stream")
    batches = case.prepare(image_corpus, ray_cluster)
    setup = partial(case.start_workers, ray_cluster)
    throughput.stream(lambda: without_some_rows(batches()), setup=setup)


def train() -> None:
    """Slowed, it makes further steps that do not count."""
    import ray.train.torch
    import torch
    import torchvision

    model = ray.train.torch.prepare_model(torchvision.models.shufflenet_v2_x0_5())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    def step(batch: Any) -> None:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(batch["image"]), batch["label"]).backward()
        optimizer.step()

    shard = ray.train.get_dataset_shard("train")
    batches, wasted = iter(shard.iter_torch_batches(batch_size=BATCH_SIZE)), 0
    counted = itertools.islice(batches, ROUNDS * ROUND_STEPS + 1)
    for number, batch in enumerate(metered(counted, round_steps=ROUND_STEPS), 1):
        step(batch)
        while wasted < round(number * DROP / (1 - DROP)):
            step(next(batches))
            wasted += 1


@pytest.mark.filterwarnings("ignore:The maximum number of concurrent tasks for 'ListFiles'")
def test_fit(throughput: Throughput, make_trainer: MakeTrainer, image_corpus: ImageCorpus) -> None:
    from pytest_raytrain.workloads.loaders import s3_parquet

    def make() -> Any:
        # It never runs out, so that every round has the decoding of its own rows in it.
        plan = partial(
            s3_parquet, image_corpus, rows=4 * WORKERS * BATCH_SIZE * ROUND_STEPS * ROUNDS
        )
        dataset = in_small_blocks(plan, BATCH_SIZE * IMAGE_BYTES)
        ahead = ray.data.ExecutionResources.for_limits(object_store_memory=128 * IMAGE_BYTES)
        config = ray.train.DataConfig(
            execution_options=ray.data.ExecutionOptions(resource_limits=ahead)
        )
        return make_trainer(
            train, num_workers=WORKERS, datasets={"train": dataset}, dataset_config=config
        )

    throughput.fit(make)


def compute_and_wait(batch: Any) -> Any:
    """Slowed, it only waits longer: by a share of all the time since its worker's last block."""
    began, line = monotonic(), ",".join(map(str, range(500)))
    for _ in range(1000):
        np.sort(np.array([float(field) for field in line.split(",")]) % 7)
    time.sleep(0.06)
    # On a module, since each task gets a copy of this function.
    last = vars(ray).get("last_block_ended", began)
    time.sleep(min(monotonic() - last, _LONGEST_BLOCK_S) * DROP / (1 - DROP))
    vars(ray)["last_block_ended"] = monotonic()
    return batch


def test_half_waiting(throughput: Throughput, ray_cluster: Cluster) -> None:
    cores = int(ray_cluster.resources["CPU"])
    blocks = 600 * cores
    dataset = ray.data.range(32 * blocks, override_num_blocks=blocks).map_batches(compute_and_wait)
    batches = partial(dataset.iter_batches, batch_size=32)
    throughput.stream(batches, setup=partial(start_workers, cores, 0, int))
