"""A stack of wide layers, trained in a plain function and in a fit. LAYERS says how many."""

import os
from collections.abc import Callable

import torch

from pytest_raytrain import MakeTrainer, Throughput, metered

LAYERS = int(os.environ.get("LAYERS", 9))
WIDTH = 4096
DEVICE = "cuda"


def make_step() -> Callable[[], int]:
    model = torch.nn.Sequential(*(torch.nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS))).to(DEVICE)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.01)
    rows = torch.randn(WIDTH, WIDTH, device=DEVICE, requires_grad=True)

    def step() -> int:
        model(rows).square().mean().backward()
        optimiser.step()
        optimiser.zero_grad()
        return len(rows)

    return step


def train() -> None:
    step = make_step()
    for _ in metered([torch.empty(WIDTH)] * 36, round_steps=4):
        step()


def test_fit(throughput: Throughput, make_trainer: MakeTrainer) -> None:
    throughput.fit(lambda: make_trainer(train))


def test_call(throughput: Throughput) -> None:
    throughput(make_step())
