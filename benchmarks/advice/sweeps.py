"""Sweeps whose order is known. Each has two cases that are identical."""

import json
import time
from collections.abc import Callable
from typing import Any

import pytest

from benchmarks.advice.known_limits import MAP, MODEL, Case, compress, decode, wait
from benchmarks.advice.pipelines import dataset_of, stepped
from pytest_raytrain import Cluster, Throughput

# Each test's best setting.
SWEEPS = {
    "test_waiting_call": "200",
    "test_computing_call": "10",
    "test_plain_benchmark": "100",
    "test_actors": "3",
    "test_computing_stream": "60",
}


def sweep(*settings: int) -> Callable[[Any], Any]:
    return pytest.mark.parametrize("setting", settings)


@sweep(260, 220, 200, 400, 220)
def test_waiting_call(throughput: Throughput, setting: int) -> None:
    def call() -> int:
        time.sleep(setting / 1000)
        return 100

    throughput(call)


@sweep(12, 10, 20, 10, 11)
def test_computing_call(throughput: Throughput, setting: int) -> None:
    def call() -> int:
        for _ in range(setting):
            compress(1000)
        return 100

    throughput(call)


@pytest.mark.throughput
@sweep(150, 100, 120, 150)
def test_plain_benchmark(benchmark: Any, setting: int) -> None:
    benchmark(json.loads, json.dumps([{"id": 1, "tags": ["a", "b"]}] * setting))


@sweep(1, 3, 2, 2)
def test_actors(throughput: Throughput, ray_cluster: Cluster, setting: int) -> None:
    case = Case(limit=MODEL, model=wait(0.2), actors=setting)
    dataset = dataset_of(case, None)
    throughput.stream(lambda: stepped(case, dataset))


@sweep(75, 60, 120, 60)
def test_computing_stream(throughput: Throughput, ray_cluster: Cluster, setting: int) -> None:
    case = Case(limit=MAP, transform=lambda: decode(2 * setting))
    dataset = dataset_of(case, None)
    throughput.stream(lambda: stepped(case, dataset))
