"""Trains a small classifier, with its settings from Hydra."""

import hydra
import ray.train
import ray.train.torch
import torch
from omegaconf import OmegaConf
from torch.utils.data import DataLoader, TensorDataset


def train(config):
    rows = TensorDataset(torch.randn(4096, 256), torch.randint(10, (4096,)))
    loader = DataLoader(rows, batch_size=config["batch_size"], shuffle=True)
    width = config["width"]
    sizes = [(256, width), (width, width), (width, width), (width, 10)]
    model = torch.nn.Sequential(*(torch.nn.Linear(*size) for size in sizes))
    optimiser = torch.optim.Adam(model.parameters())
    for _ in range(config["epochs"]):
        for features, labels in loader:
            optimiser.zero_grad()
            loss = torch.nn.functional.cross_entropy(model(features), labels)
            loss.backward()
            optimiser.step()
    ray.train.report({"loss": loss.item()})


@hydra.main(config_path="conf", config_name="config", version_base=None)
def main(config):
    settings = OmegaConf.to_container(config)
    ray.train.torch.TorchTrainer(train, train_loop_config=settings).fit()


if __name__ == "__main__":
    main()
