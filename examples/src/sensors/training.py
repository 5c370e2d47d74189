"""The train function. Outside a test, `metered` and `timed` do nothing."""

import tempfile
from pathlib import Path
from typing import Any

import ray.train
import ray.train.torch
import torch

from pytest_raytrain import metered, timed


def train(config: dict[str, int]) -> None:
    model = ray.train.torch.prepare_model(torch.nn.Linear(8, 1))
    optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
    first = 0
    if checkpoint := ray.train.get_checkpoint():
        with checkpoint.as_directory() as folder:
            saved = torch.load(Path(folder, "state.pt"))
        model.load_state_dict(saved["weights"])
        first = saved["epoch"] + 1

    shard: Any = ray.train.get_dataset_shard("train")
    for epoch in range(first, config["epochs"]):
        for batch in metered(shard.iter_torch_batches(batch_size=100), row_ids="id"):
            loss: Any = torch.nn.functional.mse_loss(model(batch["x"]), batch["y"])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        with timed("checkpoint"), tempfile.TemporaryDirectory() as folder:
            new_checkpoint = None
            if ray.train.get_context().get_world_rank() == 0:
                torch.save(
                    {"weights": model.state_dict(), "epoch": epoch}, Path(folder, "state.pt")
                )
                new_checkpoint = ray.train.Checkpoint.from_directory(folder)
            ray.train.report({"loss": loss.item()}, new_checkpoint)
