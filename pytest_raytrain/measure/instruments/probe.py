"""Reads this machine during a round."""

import contextlib
import json
import os
import subprocess
from statistics import median
from typing import Any

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.measure.instruments import Instrument, Readings
from pytest_raytrain.measure.instruments.sampler import cpu_seconds_of, python_probe
from pytest_raytrain.model.measurement import Reading
from pytest_raytrain.process.cuda import torch_cuda
from pytest_raytrain.process.service import python_module


def inline_seconds() -> float:
    """Times the Python probe in this thread, for work that ends before the sampler could look."""
    return median(cpu_seconds_of(python_probe) for _ in range(5))


class LocalProbe(Instrument):
    """Reads this machine through a sampler process that ends when we do."""

    def __init__(self, *, gpus: bool = False) -> None:
        """Without `gpus`, the GPUs are read only once this process has used one."""
        self._gpus = gpus
        self._process = subprocess.Popen(
            python_module("pytest_raytrain.measure.instruments.sampler", str(os.getpid())),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            process_group=0,
        )

    def start(self) -> None:
        if self._gpus or torch_cuda():
            self._ask("watch_gpus")
        self._ask("start")

    def stop(self, rounds: int = 1) -> Readings:
        return Readings(Reading(**self._ask("stop")))

    def restart(self) -> Readings:
        if torch_cuda():
            self._ask("watch_gpus")
        return Readings(Reading(**self._ask("restart")))

    def close(self) -> None:
        with contextlib.suppress(BrokenPipeError), self._process:
            self._process.kill()

    def _ask(self, method: str) -> Any:
        assert self._process.stdin
        assert self._process.stdout
        try:
            self._process.stdin.write(f"{method}\n".encode())
            self._process.stdin.flush()
            return json.loads(self._process.stdout.readline())
        except (BrokenPipeError, ValueError):
            raise RaytrainError(
                "The process that samples the machine's speed has stopped; see the test's stderr."
            ) from None
