"""A stack of wide layers, trained in a plain function and in a fit. CHANGE says what differs."""

import os
import time
from collections.abc import Callable, Iterator

import torch

from pytest_raytrain import MakeTrainer, Throughput, metered

CHANGE = os.environ.get("CHANGE", "none")
LAYERS = 10 if CHANGE == "layer" else 9
DEVICE, WIDTH = ("cuda", 4096) if torch.cuda.is_available() else ("cpu", 64)
STEPS_A_ROUND = 8


def make_step() -> Callable[[], None]:
    model = torch.nn.Sequential(*(torch.nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS))).to(DEVICE)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.01)
    rows = torch.randn(WIDTH, WIDTH, device=DEVICE, requires_grad=True)

    def step() -> None:
        loss = model(rows).square().mean()
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        if CHANGE == "item":
            loss.item()

    return step


def batches(count: int) -> Iterator[torch.Tensor]:
    """Each takes 20 ms to load, which costs nothing while the GPU is still at the last step."""
    for _ in range(count):
        time.sleep(0.02)
        yield torch.empty(WIDTH)


def train() -> None:
    step = make_step()
    for _ in metered(batches(7 * STEPS_A_ROUND), round_steps=STEPS_A_ROUND):
        step()


def test_fit(throughput: Throughput, make_trainer: MakeTrainer) -> None:
    throughput.fit(lambda: make_trainer(train))


def test_call(throughput: Throughput) -> None:
    step = make_step()

    def one_round() -> int:
        for _ in batches(STEPS_A_ROUND):
            step()
        return STEPS_A_ROUND * WIDTH

    throughput(one_round)
