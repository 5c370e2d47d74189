"""How busy and how full the GPUs are: by NVML, and by torch's allocator."""

import contextlib
import os
from statistics import fmean
from typing import Any

from pytest_raytrain.process.cuda import torch_cuda

PEAK_ALLOCATED = "peak_gpu_allocated_bytes"


def forget_allocations() -> None:
    """Or an earlier test's peak would be this one's."""
    if cuda := torch_cuda():
        cuda.reset_peak_memory_stats()


def allocations() -> dict[str, float]:
    cuda = torch_cuda()
    return {PEAK_ALLOCATED: cuda.max_memory_allocated()} if cuda else {}


class GpuUse:
    """Of the devices that this process may use. Where NVML does not answer, it has no figures."""

    def __init__(self) -> None:
        self._devices: list[Any] = []
        # The nodes of an attached cluster may lack the package.
        with contextlib.suppress(ImportError):
            import pynvml

            self._nvml = pynvml
            with contextlib.suppress(pynvml.NVMLError):
                pynvml.nvmlInit()
                self._devices = self._visible()
        self.begin()

    def _visible(self) -> list[Any]:
        nvml, listed = self._nvml, os.environ.get("CUDA_VISIBLE_DEVICES")
        every = list(map(nvml.nvmlDeviceGetHandleByIndex, range(nvml.nvmlDeviceGetCount())))
        if listed is None:
            return every
        names = [name.strip() for name in listed.split(",") if name.strip()]
        # CUDA takes an index, or the beginning of a UUID.
        return [
            device
            for index, device in enumerate(every)
            if str(index) in names or nvml.nvmlDeviceGetUUID(device).startswith(tuple(names))
        ]

    def begin(self) -> None:
        self._busy: list[list[float]] = [[] for _ in self._devices]
        self._most_bytes = 0

    def sample(self) -> None:
        for device, busy in zip(self._devices, self._busy, strict=True):
            with contextlib.suppress(self._nvml.NVMLError):  # A partitioned GPU does not tell.
                held = self._nvml.nvmlDeviceGetMemoryInfo(device).used
                self._most_bytes = max(self._most_bytes, held)
                busy.append(self._nvml.nvmlDeviceGetUtilizationRates(device).gpu / 100)

    def fields(self) -> dict[str, float]:
        """Of a `Reading`: the busiest device's utilisation, and the fullest's memory."""
        means = [round(fmean(busy), 3) for busy in self._busy if busy]
        found = {"gpu_memory": self._most_bytes} if self._most_bytes else {}
        return {**found, "gpu": max(means)} if means else {**found, "gpu_unread": True}
