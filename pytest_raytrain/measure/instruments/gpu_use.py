"""Reads how busy and how full the GPUs are, from NVML and from torch's allocator."""

import contextlib
import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import psutil

from pytest_raytrain.process.cuda import torch_cuda

PEAK_ALLOCATED = "peak_gpu_allocated_bytes"


def forget_allocations() -> None:
    """Resets torch's peak, which would otherwise still be that of an earlier test."""
    if cuda := torch_cuda():
        cuda.reset_peak_memory_stats()


def allocations() -> dict[str, float]:
    cuda = torch_cuda()
    return {PEAK_ALLOCATED: cuda.max_memory_allocated()} if cuda else {}


@dataclass
class _Device:
    handle: Any
    busy: list[float] = field(default_factory=list)
    is_only_ours: bool = False


class GpuUse:
    """Reads the devices that our processes use. Where NVML does not answer, it has no figures."""

    def __init__(self) -> None:
        self._devices: list[_Device] = []
        # The nodes of an attached cluster may lack the package.
        with contextlib.suppress(ImportError):
            import pynvml

            self._nvml = pynvml
            with contextlib.suppress(pynvml.NVMLError):
                pynvml.nvmlInit()
                self._devices = list(map(_Device, self._visible()))
        self.begin()

    def _visible(self) -> Iterator[Any]:
        nvml, listed = self._nvml, os.environ.get("CUDA_VISIBLE_DEVICES")
        names = tuple(name.strip() for name in (listed or "").split(",") if name.strip())
        for index in range(nvml.nvmlDeviceGetCount()):
            with contextlib.suppress(nvml.NVMLError):  # A cgroup may forbid some of them.
                handle = nvml.nvmlDeviceGetHandleByIndex(index)
                # CUDA takes an index, or the beginning of a UUID.
                is_named = str(index) in names or nvml.nvmlDeviceGetUUID(handle).startswith(names)
                if listed is None or is_named:
                    yield handle

    def begin(self) -> None:
        self._most_bytes = 0
        self._used: dict[int, _Device] = {}
        """These are the devices that are ours or may be, by their index."""
        self._has_seen_users = False
        for device in self._devices:
            device.busy = []

    def find_ours(self, our_pids: Collection[int]) -> None:
        """In a container NVML may give the host's pids. A device in use may then be anyone's."""
        users_by_device = [self._users(device) for device in self._devices]
        listed = {pid for users in users_by_device for pid in users or ()}
        self._has_seen_users |= bool(listed)
        knows_pids = not listed.isdisjoint(our_pids) or all(map(psutil.pid_exists, listed))
        for index, (device, users) in enumerate(zip(self._devices, users_by_device, strict=True)):
            ours = [held for pid, held in (users or {}).items() if pid in our_pids]
            if ours or users is None or (users and not knows_pids):
                self._used[index] = device
                device.is_only_ours = len(ours) == len(users or ()) > 0
                held_bytes = sum(ours) or self._memory(device)[0]
                self._most_bytes = max(self._most_bytes, held_bytes)

    def sample(self) -> None:
        for device in self._devices:
            with contextlib.suppress(self._nvml.NVMLError):  # A partitioned GPU does not tell.
                rates = self._nvml.nvmlDeviceGetUtilizationRates(device.handle)
                device.busy.append(rates.gpu / 100)

    def fields(self) -> dict[str, float]:
        """Returns the GPU fields of a `Reading`."""
        memory: dict[str, float] = {"gpu_memory": self._most_bytes} if self._most_bytes else {}
        read = [device for device in self._used.values() if device.busy]
        if not read:
            # Only a device that nobody uses is known to be idle. Under MPS, for one, NVML lists
            # the server that runs our kernels, and none of our own processes.
            is_idle = self._devices and not (self._used or self._has_seen_users)
            return memory if is_idle else memory | {"gpu_unread": True}
        means = [round(fmean(device.busy), 3) for device in read]
        # A rank that waits for a starved peer keeps its GPU busy, and so does a stranger.
        least = min(means) if all(device.is_only_ours for device in read) else 0.0
        return memory | {"gpu": max(means), "gpu_least": least}

    def fullest_share(self) -> float:
        """Returns how full the fullest of our devices is, whoever holds its memory."""
        memories = map(self._memory, self._used.values())
        return max((used / total for used, total in memories if total), default=0.0)

    def _users(self, device: _Device) -> dict[int, int] | None:
        """Returns the bytes that each process holds there by its pid, if NVML tells them."""
        try:
            processes = self._nvml.nvmlDeviceGetComputeRunningProcesses(device.handle)
        except self._nvml.NVMLError:
            return None
        return {process.pid: process.usedGpuMemory or 0 for process in processes}

    def _memory(self, device: _Device) -> tuple[int, int]:
        """Returns the bytes in use, and the device's total."""
        try:
            memory = self._nvml.nvmlDeviceGetMemoryInfo(device.handle)
        except self._nvml.NVMLError:
            return 0, 0
        return memory.used, memory.total
