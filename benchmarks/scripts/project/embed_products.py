"""Embeds the products with a pool of actors."""

import argparse

import ray
import torch


class Embedder:
    def __init__(self):
        layers = [torch.nn.Linear(2048, 2048) for _ in range(4)]
        self.model = torch.nn.Sequential(torch.nn.Linear(1, 2048), *layers).eval()

    def __call__(self, batch):
        with torch.no_grad():
            vectors = self.model(torch.tensor(batch["price"]).float().unsqueeze(1))
        return {"product": batch["product"], "norm": vectors.norm(dim=1).numpy()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--output", required=True)
    output = parser.parse_args().output
    ray.init(num_cpus=4)
    products = ray.data.read_csv("data/products")
    pool = ray.data.ActorPoolStrategy(size=1)
    products.map_batches(Embedder, compute=pool, batch_size=512).write_parquet(output)
