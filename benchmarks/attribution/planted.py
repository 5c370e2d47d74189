"""Five kinds of a user's work. In each, a comment marks the minor function to be slowed."""

import io
import json
import zlib
from typing import Any

import numpy as np
import ray.data
import ray.train
import torch
from PIL import Image, ImageOps
from ray.data.collate_fn import NumpyBatchCollateFn

from pytest_raytrain import Cluster, MakeTrainer, Throughput, metered
from pytest_raytrain.storage.generated import generate_image

BATCH = 32
IMAGE = generate_image("train", 0)
Batch = dict[str, Any]


def source(blocks: int, batches: int = 1) -> ray.data.Dataset:
    return ray.data.range(blocks * batches * BATCH, override_num_blocks=blocks)


def decode(data: bytes) -> Image.Image:
    return Image.open(io.BytesIO(data)).resize((224, 224))


def mirror(images: list[Image.Image]) -> Any:
    # map
    return np.stack([np.asarray(ImageOps.mirror(image))[:8, :8] for image in images])


def prepare(batch: Batch) -> Batch:
    return {"image": mirror([decode(IMAGE) for _ in batch["id"]])}


def test_map(throughput: Throughput, ray_cluster: Cluster) -> None:
    rows = source(3000).map_batches(prepare, batch_size=None)
    throughput.stream(lambda: rows.iter_batches(batch_size=BATCH))


class Model:
    def __init__(self) -> None:
        self.weights = torch.randn(1024, 1024) / 32

    def embed(self, ids: Any) -> torch.Tensor:
        # actor
        return torch.randn(len(ids), 4, 1024)

    def __call__(self, batch: Batch) -> Batch:
        values = self.embed(batch["id"])
        for _ in range(24):
            values = torch.tanh(values @ self.weights)
        return {"score": values.sum((1, 2)).numpy()}


def test_actor(throughput: Throughput, ray_cluster: Cluster) -> None:
    pool = ray.data.ActorPoolStrategy(size=1)
    rows = source(500, 4).materialize().map_batches(Model, batch_size=BATCH, compute=pool)
    throughput.stream(lambda: rows.iter_batches(batch_size=BATCH))


class Collate(NumpyBatchCollateFn):
    def pad(self, tokens: list[list[int]]) -> torch.Tensor:
        # collate
        return torch.tensor([row[:64] for row in tokens])

    def __call__(self, batch: Batch) -> Any:
        tokens = [[zlib.crc32(b"%d" % (i * n)) for n in range(2000)] for i in batch["id"].tolist()]
        return {"tokens": self.pad(tokens)}


def test_collate(throughput: Throughput, ray_cluster: Cluster) -> None:
    rows = source(10, 5000).materialize()
    throughput.stream(lambda: rows.iter_torch_batches(batch_size=BATCH, collate_fn=Collate()))


def loss_of(outputs: torch.Tensor) -> torch.Tensor:
    # step
    return outputs.square().mean()


def train() -> None:
    layers = [torch.nn.Conv2d(3, 16, 3), torch.nn.ReLU(), torch.nn.Conv2d(16, 16, 3)]
    model = torch.nn.Sequential(*layers)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.01)
    for batch in metered([torch.randn(BATCH, 3, 64, 64)] * 240, round_steps=20):
        torch.autograd.backward(loss_of(model(batch)))
        optimiser.step()
        optimiser.zero_grad()


def test_step(throughput: Throughput, make_trainer: MakeTrainer) -> None:
    throughput.fit(lambda: make_trainer(train))


def serialise(rows: list[Batch]) -> bytes:
    return json.dumps(rows).encode()


def checksum(data: bytes) -> int:
    # plain
    return zlib.crc32(data)


def test_plain(throughput: Throughput) -> None:
    rows = [{"id": row, "values": [row / n for n in range(1, 500)]} for row in range(BATCH)]

    def export() -> int:
        for _ in range(10):
            checksum(zlib.compress(serialise(rows)))
        return 10 * len(rows)

    throughput(export)
