"""A user's own Ray Data pipeline and train function, of which one stage can be slowed.

The stages share the cores, so one that computes more also holds up the others.
"""

import hashlib
import io
import os
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pytest
import ray.data
import ray.train
import torch
from PIL import Image
from ray.data.block import BlockMetadata
from ray.data.collate_fn import NumpyBatchCollateFn

from pytest_raytrain import MakeTrainer, Throughput, metered, timed
from pytest_raytrain.storage.generated import generate_image

FILES, FILE_ROWS, BATCH, WORKERS, EPOCHS = 4, 32, 16, 2, 6
# What a slowed stage adds to each row: CPU time, or a wait.
EXTRA_S = 0.009
SLOWED, HOW = os.environ.get("SLOWED", ":").split(":")


def extra(stage: str, rows: int) -> None:
    if stage == SLOWED and HOW == "waits":
        time.sleep(EXTRA_S * rows)
    elif stage == SLOWED:
        end = time.thread_time() + EXTRA_S * rows
        while time.thread_time() < end:
            hashlib.sha256(bytes(2**16)).digest()


def read(image: bytes) -> list[Any]:
    time.sleep(0.03)  # A store's latency.
    extra("read", FILE_ROWS)
    return [pa.table({"image": [image] * FILE_ROWS})]


class FilesDatasource(ray.data.Datasource):
    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, *_: Any, **__: Any) -> list[ray.data.ReadTask]:
        rows = BlockMetadata(num_rows=FILE_ROWS, size_bytes=None, input_files=None, exec_stats=None)
        return [ray.data.ReadTask(partial(read, image), rows) for image in IMAGES]


IMAGES = [generate_image("train", index) for index in range(FILES)]


def transform(batch: dict[str, Any]) -> dict[str, Any]:
    extra("transform", len(batch["image"]))
    images = [Image.open(io.BytesIO(data)).resize((64, 64)) for data in batch["image"]]
    return {"image": np.stack([np.asarray(image) for image in images])}


class Collate(NumpyBatchCollateFn):
    def __call__(self, batch: dict[str, Any]) -> Any:
        extra("collate", len(batch["image"]))
        return {"image": torch.tensor(batch["image"]).permute(0, 3, 1, 2) / 255}


def train() -> None:
    from ray.train.torch import prepare_model

    layers = [torch.nn.Conv2d(3, 16, 3), torch.nn.ReLU(), torch.nn.Conv2d(16, 16, 3)]
    model = prepare_model(torch.nn.Sequential(*layers))
    optimiser = torch.optim.SGD(model.parameters(), lr=0.01)
    shard: Any = ray.train.get_dataset_shard("train")
    for _ in range(EPOCHS):
        for batch in metered(shard.iter_torch_batches(batch_size=BATCH, collate_fn=Collate())):
            extra("step", BATCH)
            model(batch["image"]).square().mean().backward()
            optimiser.step()
            optimiser.zero_grad()
        with timed("checkpoint"), tempfile.TemporaryDirectory() as folder:
            extra("checkpoint", FILES * FILE_ROWS // WORKERS)
            torch.save(model.state_dict(), Path(folder, f"{os.getpid()}.pt"))
            ray.train.report({}, ray.train.Checkpoint.from_directory(folder))


# One fit on each side is the least evidence that the gate ever has.
@pytest.mark.throughput(min_rounds=EPOCHS - 1, max_rounds=EPOCHS - 1)
def test_pipeline(throughput: Throughput, make_trainer: MakeTrainer) -> None:
    source: Any = FilesDatasource
    rows = ray.data.read_datasource(source(), override_num_blocks=FILES)
    datasets = {"train": rows.map_batches(transform, batch_size=None)}
    throughput.fit(lambda: make_trainer(train, num_workers=WORKERS, datasets=datasets))
