"""Work without Ray, each beside slowed copies: stalls, one thread, and short plain benchmarks.

An id is `JOB-COPY`, and each copy is compared with its job's `same`.
"""

import itertools
import json
import os
import random
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pytest

from pytest_raytrain import Throughput
from pytest_raytrain.gate import stopping
from pytest_raytrain.model.rules import MAX_ROUNDS

ROUND_S = 0.1
# Each job has the period of its stalls, their length in rounds, and the number of rounds to record.
STALLS = {
    "steady-same": (1, 0, 15),
    "steady-every5": (5, 2, 15),
    "steady-every10": (10, 5, 30),
    "checkpoints-same": (4, 3, 15),
    "checkpoints-longer": (4, 5, 15),
}
MORE_WORK = {"same": 1.0, "drop25": 4 / 3}


def rounds(count: int) -> pytest.MarkDecorator:
    """Makes a test take all its rounds, so that a replay can stop wherever the gate would have."""
    return pytest.mark.throughput(min_rounds=count, max_rounds=count)


def sleep(rounds: float) -> int:
    time.sleep(rounds * ROUND_S)
    return 1000


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=rounds(case[2])) for name, case in STALLS.items()]
)
def test_stalls(throughput: Throughput, name: str) -> None:
    every, stall, _ = STALLS[name]
    calls = itertools.count(random.randrange(every))
    throughput(lambda: sleep(1 + stall * (next(calls) % every == 0)))


@rounds(25)
@pytest.mark.parametrize("name", ["hiccup-same", "hiccup-drop25"])
def test_one_hiccup(throughput: Throughput, name: str) -> None:
    calls, unlucky = itertools.count(), random.randint(1, 10)
    usual, hiccup = MORE_WORK[name.partition("-")[2]], random.uniform(2, 12)
    throughput(lambda: sleep(usual + hiccup * (next(calls) == unlucky)))


@pytest.fixture
def neighbour() -> Iterator[None]:
    """Keeps one core busy. Its shell ends at once, so the process is no descendant of ours."""
    spin = "import time\nend = time.time() + 60\nwhile time.time() < end: pass"
    command = ["sh", "-c", '"$0" -c "$1" >/dev/null 2>&1 & echo $!', sys.executable, spin]
    pid = int(subprocess.check_output(command))
    yield
    os.kill(pid, signal.SIGKILL)


@rounds(MAX_ROUNDS)
@pytest.mark.parametrize("name", ["thread-same", "thread-beside", "thread-beside_drop25"])
def test_one_thread(throughput: Throughput, request: pytest.FixtureRequest, name: str) -> None:
    if "beside" in name:
        request.getfixturevalue("neighbour")
    steps = range(round(6e6 * MORE_WORK["drop25" if "drop25" in name else "same"]))
    throughput(lambda: sum(n * n for n in steps) and 1000)


def _parse(size: int) -> Callable[[], object]:
    text = json.dumps([{"name": "abc", "n": n} for n in range(size)])
    return lambda: [re.fullmatch("[a-z]+", row["name"]) for row in json.loads(text)]


def _arrays(size: int) -> Callable[[], object]:
    values = np.random.default_rng(0).random((size, 100))
    return lambda: np.sort(values).sum(axis=1)


PLAIN = {"parse": _parse, "arrays": _arrays}


@rounds(MAX_ROUNDS)
@pytest.mark.parametrize("name", [f"{job}-{copy}" for job in PLAIN for copy in MORE_WORK])
def test_plain(benchmark: Any, name: str) -> None:
    job, copy = name.split("-")
    benchmark(PLAIN[job](round(30 * MORE_WORK[copy])))


@pytest.mark.throughput
@pytest.mark.parametrize("name", ["pedantic-same", "pedantic-drop67"])
def test_pedantic(benchmark: Any, monkeypatch: pytest.MonkeyPatch, name: str) -> None:
    """Lasts a few milliseconds, and always runs twice, as the gate would before it fails."""
    monkeypatch.setattr(stopping, "enough_repeats", lambda _, now, __: len(now.runs) > 1)
    benchmark.pedantic(_parse(30 if "same" in name else 90), rounds=20, iterations=10)
