"""Trains the model from the command line. It knows nothing of pytest-raytrain."""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import ray
import ray.train
import ray.train.torch
import torch
from sensors.pipeline import features


def train(config: dict[str, int]) -> None:
    model = ray.train.torch.prepare_model(torch.nn.Linear(8, 1))
    optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
    shard: Any = ray.train.get_dataset_shard("train")
    for _ in range(config["epochs"]):
        for batch in shard.iter_torch_batches(batch_size=100):
            loss: Any = torch.nn.functional.mse_loss(model(batch["x"]), batch["y"])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        with tempfile.TemporaryDirectory() as folder:
            torch.save(model.state_dict(), Path(folder, "weights.pt"))
            ray.train.report({"loss": loss.item()}, ray.train.Checkpoint.from_directory(folder))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--epochs", type=int, default=1000)
    parser.add_argument("--workers", type=int, default=1)
    arguments = parser.parse_args()

    ray.init()
    trainer = ray.train.torch.TorchTrainer(
        train,
        train_loop_config={"epochs": arguments.epochs},
        scaling_config=ray.train.ScalingConfig(num_workers=arguments.workers),
        run_config=ray.train.RunConfig(name="sensors", storage_path=str(Path("runs").resolve())),
        datasets={"train": features(arguments.rows)},
    )
    print(trainer.fit().metrics)


if __name__ == "__main__":
    main()
