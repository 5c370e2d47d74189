"""Three timed tests, whose many small steps would show a cost of counting.

`overhead.py` runs this file in two processes, which take turns test by test.
"""

import os
import socket
from collections.abc import Iterator
from typing import Any

import pytest
import ray.data
import torch

from pytest_raytrain import Cluster, Throughput

PAIRS = int(os.environ["PAIRS"])
pytestmark = pytest.mark.throughput(min_rounds=3, max_rounds=3)


def tell_and_wait(channel: socket.socket, state: bytes) -> None:
    channel.sendall(state)
    channel.recv(1)


@pytest.fixture(scope="session")
def channel() -> Iterator[socket.socket]:
    with socket.socket(fileno=int(os.environ["TURNS_FD"])) as channel:
        channel.set_inheritable(False)
        yield channel
        # This process's exit would disturb the other's last test.
        tell_and_wait(channel, b"done")


@pytest.fixture(autouse=True)
def turn(channel: socket.socket) -> None:
    tell_and_wait(channel, b"next")


# It needs no cluster, so it has the time for more pairs.
@pytest.mark.parametrize("pair", range(3 * PAIRS))
def test_torch_call(throughput: Throughput, pair: int) -> None:
    model = torch.nn.Sequential(*(torch.nn.Linear(32, 32) for _ in range(16)))
    optimiser, batch = torch.optim.SGD(model.parameters(), lr=0.001), torch.randn(16, 32)

    def train() -> int:
        for _ in range(150):
            optimiser.zero_grad()
            model(batch).square().mean().backward()
            optimiser.step()
        return 150 * len(batch)

    throughput(train)


def scale(batch: dict[str, Any]) -> dict[str, Any]:
    return batch | {"half": batch["id"] / 2}


def scaled(blocks: int) -> Any:
    numbers: Any = ray.data.range(blocks * 20_000, override_num_blocks=blocks)
    return numbers.map_batches(scale, batch_size=1000).map_batches(scale, batch_size=1000)


@pytest.mark.parametrize("pair", range(PAIRS))
def test_stream(throughput: Throughput, ray_cluster: Cluster, pair: int) -> None:
    throughput.stream(lambda: scaled(blocks=3000).iter_batches(batch_size=5000))


@pytest.mark.parametrize("pair", range(PAIRS))
def test_job(throughput: Throughput, ray_cluster: Cluster, pair: int) -> None:
    throughput.job(lambda: scaled(blocks=8))
