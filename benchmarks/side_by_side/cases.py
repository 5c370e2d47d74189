"""Four kinds of work. `record` copies this file into a repository, and edits DROP in its tree.

Each is slowed in a way whose size is known without measuring it.
"""

import itertools
import math
import time
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow
import pytest
import ray.data
import ray.train

from pytest_raytrain import Cluster, ImageCorpus, MakeTrainer, Throughput, metered
from pytest_raytrain.process.clock import monotonic
from pytest_raytrain.workloads import IngestCase

DROP = 0.0

WORKERS, FEATURES, BATCH_SIZE, ROUND_STEPS, ROUNDS = 2, 1024, 1024, 9, 11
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


def with_features(batch: Any) -> Any:
    features = np.sin(np.outer(batch["id"], np.arange(FEATURES))).astype("float32")
    return {"features": features, "label": batch["id"] % 10}


def train() -> None:
    """Slowed, it makes further steps that do not count."""
    import ray.train.torch
    import torch

    layers = [torch.nn.Linear(FEATURES, FEATURES), torch.nn.ReLU(), torch.nn.Linear(FEATURES, 10)]
    model = ray.train.torch.prepare_model(torch.nn.Sequential(*layers))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    def step(batch: Any) -> None:
        optimizer.zero_grad()
        loss: Any = torch.nn.functional.cross_entropy(model(batch["features"]), batch["label"])
        loss.backward()
        optimizer.step()

    shard = ray.train.get_dataset_shard("train")
    batches, wasted = iter(shard.iter_torch_batches(batch_size=BATCH_SIZE)), 0
    counted = itertools.islice(batches, ROUNDS * ROUND_STEPS + 1)
    for number, batch in enumerate(metered(counted, round_steps=ROUND_STEPS), 1):
        step(batch)
        while wasted < round(number * DROP / (1 - DROP)):
            step(next(batches))
            wasted += 1


def test_fit(throughput: Throughput, make_trainer: MakeTrainer) -> None:
    def make() -> Any:
        # It never runs out, so that every round has the making of its own rows in it.
        rows, block = 2 * WORKERS * BATCH_SIZE * ROUND_STEPS * ROUNDS, 3 * BATCH_SIZE
        dataset = ray.data.range(rows, override_num_blocks=rows // block).map_batches(with_features)
        ahead = ray.data.ExecutionResources.for_limits(object_store_memory=8 * block * FEATURES * 4)
        config = ray.train.DataConfig(
            execution_options=ray.data.ExecutionOptions(resource_limits=ahead)
        )
        return make_trainer(
            train, num_workers=WORKERS, datasets={"train": dataset}, dataset_config=config
        )

    throughput.fit(make)


class ComputeAndWait:
    """Slowed, it only waits longer: by a share of all the time since its last block."""

    last_ended = math.inf

    def __call__(self, batch: Any) -> Any:
        began, line = monotonic(), ",".join(map(str, range(500)))
        for _ in range(1000):
            np.sort(np.array([float(field) for field in line.split(",")]) % 7)
        time.sleep(0.06)
        taken = monotonic() - min(began, self.last_ended)
        time.sleep(min(taken, _LONGEST_BLOCK_S) * DROP / (1 - DROP))
        self.last_ended = monotonic()
        return batch


def test_half_waiting(throughput: Throughput, ray_cluster: Cluster) -> None:
    cores = int(ray_cluster.resources["CPU"])
    # Each actor has blocks queued. A worker that idled between them could wait longer at no cost,
    # and read tasks would not keep up with the actors of a fast machine.
    pool = ray.data.ActorPoolStrategy(size=cores, max_tasks_in_flight_per_actor=4)
    rows = ray.data.from_blocks([pyarrow.table({"id": range(32)})] * 1000 * cores)
    dataset = rows.map_batches(ComputeAndWait, compute=pool, num_cpus=0.5)
    throughput.stream(partial(dataset.iter_batches, batch_size=32))
