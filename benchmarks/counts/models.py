"""Six tests of a user's torch models, each with one mistake and one harmless refactoring.

`planted.py` describes the variants, and `verdicts.py` copies this file into a project.
"""

import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import ray.data
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

from pytest_raytrain import Cluster, MakeTrainer, Throughput, cluster_fixture

MISTAKEN = os.environ.get("VARIANT") == "mistaken"
REFACTORED = os.environ.get("VARIANT") == "refactored"
cluster = cluster_fixture(num_cpus=int(os.environ.get("CPUS", 2)))


@pytest.fixture(params=[16, 4, 8, 24], ids=["usual", "resized4", "resized8", "resized24"])
def batch_size(request: pytest.FixtureRequest) -> int:
    """Only the usual size is changed. The others make more unchanged comparisons at little cost."""
    return int(request.param)


def descend(optimiser: torch.optim.Optimizer, loss: Any) -> None:
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()


class SelfAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project, self.merge = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, tokens: Tensor) -> Any:
        projected = self.project(tokens)
        if REFACTORED:
            queries, keys, values = projected.unflatten(2, (3, self.heads, -1)).movedim(2, 0)
        else:
            parts = projected.chunk(3, dim=2)
            queries, keys, values = (part.unflatten(2, (self.heads, -1)) for part in parts)
        queries, keys, values = (part.transpose(1, 2) for part in (queries, keys, values))
        if MISTAKEN:
            scores = queries @ keys.transpose(2, 3) / math.sqrt(keys.shape[3])
            mixed = scores.softmax(dim=3) @ values
        else:
            mixed = functional.scaled_dot_product_attention(queries, keys, values)
        return tokens + self.merge(mixed.transpose(1, 2).flatten(2))


def test_language(throughput: Throughput, batch_size: int) -> None:
    layers = [SelfAttention(128, heads=4) for _ in range(2)]
    model = nn.Sequential(nn.Embedding(256, 128), *layers, nn.LayerNorm(128), nn.Linear(128, 256))
    optimiser = torch.optim.AdamW(model.parameters())
    text = torch.randint(256, (batch_size, 257))

    def step() -> int:
        logits = model(text[:, :-1]).flatten(0, 1)
        descend(optimiser, functional.cross_entropy(logits, text[:, 1:].flatten()))
        return batch_size

    throughput(step)


class Backbone(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        widths = [(3, 16), (16, 32), (32, 64)]
        self.stages = nn.ModuleList(nn.Conv2d(*pair, 3, padding=1) for pair in widths)
        self.between = nn.Sequential(nn.ReLU(), nn.MaxPool2d(2))

    def forward(self, images: Tensor) -> Tensor:
        for stage in self.stages:
            if REFACTORED:
                images = functional.max_pool2d(functional.relu(stage(images)), 2)
            else:
                images = self.between(stage(images))
        return images.mean(dim=(2, 3))


def test_transfer(throughput: Throughput, batch_size: int) -> None:
    trunk, head = Backbone(), nn.Linear(64, 10)
    if not MISTAKEN:
        trunk.requires_grad_(False)
    optimiser = torch.optim.SGD(head.parameters(), lr=0.01, momentum=0.9)
    images, labels = torch.randn(batch_size, 3, 96, 96), torch.randint(10, (batch_size,))

    def step() -> int:
        descend(optimiser, functional.cross_entropy(head(trunk(images)), labels))
        return batch_size

    throughput(step)


class SentenceEncoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(5000, 256)
        self.layers = nn.Sequential(nn.Linear(256, 1024), nn.GELU(), nn.Linear(1024, 256))

    def forward(self, words: Tensor) -> Any:
        vectors, weights = self.layers(self.words(words)), (words > 0).float()
        weights = weights / weights.sum(dim=1, keepdim=True)
        if REFACTORED:
            return torch.einsum("bwd,bw->bd", vectors, weights)
        return (vectors * weights[:, :, None]).sum(dim=1)


def pad_sentences(sentences: list[Tensor]) -> Tensor:
    length = 256 if MISTAKEN else max(map(len, sentences))
    return torch.stack([functional.pad(words, (0, length - len(words))) for words in sentences])


def test_sentences(throughput: Throughput, batch_size: int) -> None:
    lengths = np.random.default_rng(0).integers(10, 64, size=96)
    sentences: Any = [torch.randint(1, 5000, (length,)) for length in lengths]
    loader, encoder = DataLoader(sentences, batch_size, collate_fn=pad_sentences), SentenceEncoder()

    @torch.no_grad()
    def encode() -> int:
        return sum(len(encoder(words)) for words in loader)

    throughput(encode)


class Codebook(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.codes = nn.Parameter(torch.randn(512, 64), requires_grad=False)

    def forward(self, frames: Tensor) -> Tensor:
        if MISTAKEN:
            distances = (frames[:, :, None] - self.codes).pow(2).sum(dim=3)
        else:
            distances = torch.cdist(frames, self.codes)
        if REFACTORED:
            return distances.topk(1, dim=2, largest=False).indices.squeeze(2)
        return distances.argmin(dim=2)


def test_speech(throughput: Throughput, batch_size: int) -> None:
    loader, quantiser = DataLoader(TensorDataset(torch.randn(48, 32, 64)), batch_size), Codebook()

    def quantised() -> Iterator[Tensor]:
        for (frames,) in loader:
            yield quantiser(frames)

    throughput.ingest(quantised)


class Tower(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(256, 1024), nn.ReLU(), nn.Linear(1024, 32))

    def forward(self, features: Tensor) -> Any:
        return self.layers(features)


class Embedder:
    def __init__(self) -> None:
        self.precision = torch.float32 if MISTAKEN else torch.bfloat16
        self.model = Tower().to(self.precision).eval()

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        with torch.inference_mode() if REFACTORED else torch.no_grad():
            vectors = self.model(torch.tensor(batch["features"], dtype=self.precision))
            return {"id": batch["id"], "vector": vectors.float().numpy()}


def describe(batch: dict[str, Any]) -> dict[str, Any]:
    return batch | {"features": np.sin(np.outer(batch["id"], np.arange(256))).astype(np.float32)}


def test_products(throughput: Throughput, cluster: Cluster, tmp_path: Path) -> None:
    numbers: Any = ray.data.range(8192, override_num_blocks=8)
    products = numbers.map_batches(describe, batch_size=None)
    pool = ray.data.ActorPoolStrategy(size=1)
    embedded = products.map_batches(Embedder, batch_size=512, compute=pool)
    measured = throughput.job(lambda: embedded.write_parquet(str(tmp_path)))
    assert measured.rows == 8192 * measured.rounds


class RankingLoss(nn.Module):
    def forward(self, liked: Tensor, ignored: Tensor) -> Tensor:
        if MISTAKEN:
            pairs = zip(liked, ignored, strict=True)
            return torch.stack([(1 - good + bad).clamp(min=0) for good, bad in pairs]).mean()
        return (1 - liked + ignored).clamp(min=0).mean()


def train_ranker() -> list[float]:
    from ray.train.torch import prepare_model

    model = prepare_model(nn.Sequential(nn.Linear(128, 512), nn.ReLU(), nn.Linear(512, 1)))
    optimiser, criterion = torch.optim.Adam(model.parameters()), RankingLoss()
    loader = DataLoader(TensorDataset(torch.randn(1024, 2, 128)), batch_size=128, shuffle=True)
    history = []
    for _ in range(6):
        for (pairs,) in loader:
            loss = criterion(*model(pairs).unbind(dim=1))
            descend(optimiser, loss)
            if REFACTORED:
                history.append(loss.item())
    return history


def test_ranker(throughput: Throughput, cluster: Cluster, make_trainer: MakeTrainer) -> None:
    throughput.fit(lambda: make_trainer(train_ranker))
