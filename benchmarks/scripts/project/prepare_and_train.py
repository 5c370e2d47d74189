"""Cleans the products, and then trains on them with an augmentation."""

from pathlib import Path

import numpy as np
import ray
import ray.train
import torch
from ray.train.torch import TorchTrainer

CLEAN = str(Path("out/clean").resolve())


def augment(batch):
    noise = np.random.default_rng().normal(size=(len(batch["price"]), 6000))
    batch["price"] = (batch["price"] + np.sort(noise)[:, 3000]).astype("float32")
    return batch


def train():
    model = torch.nn.Linear(1, 1)
    optimiser = torch.optim.SGD(model.parameters(), lr=1e-6)
    for _ in range(3):
        for batch in ray.train.get_dataset_shard("train").iter_torch_batches(batch_size=500):
            optimiser.zero_grad()
            model(batch["price"].unsqueeze(1)).square().mean().backward()
            optimiser.step()


ray.init(num_cpus=4)
ray.data.read_csv("data/products").filter(lambda row: row["product"] % 4).write_csv(CLEAN)
rows = ray.data.read_csv(CLEAN).map_batches(augment, batch_size=500)
TorchTrainer(train, datasets={"train": rows}).fit()
