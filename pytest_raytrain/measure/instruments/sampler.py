"""Times a fixed piece of work again and again while a round runs.

Usage: sampler.py OWNER_PID. Each line on standard input names a method of `Sampler`, and gets a
line of JSON. It is a process of its own so that it shares no GIL with the code under test.

Baselines hold these timings: give a probe a new name when you change its work.
"""

import contextlib
import io
import itertools
import json
import os
import platform
import random
import select
import sys
import threading
import time
from collections.abc import Callable, Collection
from statistics import fmean
from typing import Any

import PIL
from PIL import Image

from pytest_raytrain.measure.instruments import cpu_use
from pytest_raytrain.measure.instruments.gpu_use import GpuUse
from pytest_raytrain.measure.instruments.memory import PeakMemory
from pytest_raytrain.measure.machine import allowed_cpus

# A look costs about 2 ms. A stream's rounds last a second at least, so they need fewer.
_PERIOD_S, _STREAM_PERIOD_S = 0.05, 0.2
_PERIODS_A_MEMORY_SAMPLE = 5
# So many of our processes are looked at each time, to find one that is running.
_LOOKS = 4


def _jpeg_probe() -> Callable[[], object]:
    noise = Image.frombytes("RGB", (80, 60), random.Random(0).randbytes(80 * 60 * 3))
    encoded = io.BytesIO()
    noise.resize((256, 192), Image.Resampling.BICUBIC).save(encoded, "JPEG", quality=85)
    return lambda: Image.open(io.BytesIO(encoded.getvalue())).load()


def python_probe() -> object:
    table = {}
    for number in range(2000):
        table[number * 7 % 251] = str(number)
    return table


class Sampler:
    def __init__(self, roots: Collection[int]) -> None:
        self._roots = roots
        self._probes = {
            f"jpeg pillow-{PIL.__version__}": _jpeg_probe(),
            f"python {platform.python_version()}": python_probe,
        }
        for probe in self._probes.values():
            probe()  # The first call imports and allocates.
        # A probe takes under a millisecond, and gVisor's CPU clocks tick only every 10 ms.
        self._is_coarse = min(cpu_seconds_of(python_probe) for _ in range(5)) == 0
        self._cpus = allowed_cpus()
        self._stop = threading.Event()
        self._gpus: GpuUse | None = None
        # All rounds share this, since its first look goes through every process of the machine.
        self._memory = PeakMemory(roots, [os.getpid()])
        self._memory.sample()

    def watch_gpus(self) -> None:
        """The GPUs are read only on request, as most work uses none."""
        self._gpus = self._gpus or GpuUse()

    def start(self) -> None:
        self._begin(cpu_use.first_snapshot(self._roots), _PERIOD_S)

    def restart(self) -> dict[str, Any]:
        reading = self.stop()
        self._begin(self._after, _STREAM_PERIOD_S)
        return reading

    def _begin(self, snapshot: cpu_use.Snapshot, period_s: float) -> None:
        self._times: dict[str, list[float]] = {name: [] for name in self._probes}
        self._stop.clear()
        self._before = snapshot
        if self._gpus:
            self._gpus.begin()
        self._memory.bytes = 0
        self._thread = threading.Thread(target=self._sample, args=[period_s], daemon=True)
        self._thread.start()

    def stop(self) -> dict[str, Any]:
        """Returns the fields of a `Reading`."""
        self._stop.set()
        self._thread.join()
        self._after = cpu_use.second_snapshot(self._roots, self._before)
        use = cpu_use.between(self._before, self._after)
        self._sample_memory()
        # A few timings of a cold probe would be noisier than the machine they are to correct for.
        probes = {
            name: round(_trimmed_mean(times), 8)
            for name, times in self._times.items()
            if len(times) >= 4 and min(times) > 0
        }
        gpus = self._gpus.fields() if self._gpus else {}
        memory = self._memory.bytes if self._memory.tells_shared_pages else None
        fields = {"probes": probes, "memory": memory, "coarse": self._is_coarse or None}
        return fields | use | gpus

    def _sample(self, period_s: float) -> None:
        idle, ours = cpu_use.idle_seconds(self._cpus), list(self._before.ours)
        periods = itertools.count(1)
        while not self._stop.wait(period_s):
            # Cores differ in speed from moment to moment, so go where our work is being done. A
            # core that is merely busy may be a neighbour's, and is the second choice.
            before, idle = idle, cpu_use.idle_seconds(self._cpus)
            busy = [
                max(period_s - (new - old), 1e-4) for old, new in zip(before, idle, strict=True)
            ]
            core = cpu_use.running_on(random.sample(ours, min(len(ours), _LOOKS)))
            cores = random.choices(self._cpus, busy) if core is None else [core]
            with contextlib.suppress(AttributeError, OSError):
                os.sched_setaffinity(0, cores)
            for name, probe in self._probes.items():
                self._times[name].append(cpu_seconds_of(probe))
            if self._gpus:
                self._gpus.sample()
            if next(periods) % _PERIODS_A_MEMORY_SAMPLE == 0:
                self._sample_memory()
            else:
                self._memory.sample_largest()

    def _sample_memory(self) -> None:
        self._memory.sample()
        if self._gpus:
            self._gpus.find_ours(self._memory.pids)


def cpu_seconds_of(probe: Callable[[], object]) -> float:
    """Takes CPU time, so that waiting behind the code under test does not count."""
    start = time.thread_time()
    probe()
    return time.thread_time() - start


def _trimmed_mean(times: list[float]) -> float:
    cut = len(times) // 10
    return fmean(sorted(times)[cut : len(times) - cut])


def serve(owner: int) -> None:
    sampler = Sampler([owner])
    while os.getppid() == owner:
        if select.select([sys.stdin], [], [], 0.5)[0]:
            if not (method := sys.stdin.readline().strip()):
                return
            print(json.dumps(getattr(sampler, method)()), flush=True)


if __name__ == "__main__":
    serve(int(sys.argv[1]))
