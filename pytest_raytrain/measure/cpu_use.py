"""Who used the CPUs between two moments: this run, other programs, or the hypervisor."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import psutil

from pytest_raytrain.measure.machine import allowed_cpus, cgroup_seconds, cpu_limit

# The kernel counts in ticks of 10 ms, so a short round can show this much that never happened.
_ROUNDING_S = 0.03
_KERNEL_THREADS = 2

Times = dict[int, tuple[float, float]]
"""By pid: the CPU seconds of a process, and of the children it has waited for."""


@dataclass(frozen=True)
class Snapshot:
    clock: float
    idle: float
    steal: float
    container: float | None = None
    ours: Times = field(default_factory=dict)
    foreign: Times = field(default_factory=dict)


def snapshot(roots: Collection[int]) -> Snapshot:
    """`roots` and their descendants are ours."""
    times: Times = {}
    children = defaultdict(list)
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            with process.oneshot():
                used, parent = process.cpu_times(), process.ppid()
                # The kernel's threads mostly do our own paging and I/O.
                if parent == _KERNEL_THREADS and not process.cmdline():
                    continue
            times[pid] = (used.user + used.system, used.children_user + used.children_system)
            children[parent].append(pid)
    ours: Times = {}
    pending = list(roots)
    while pending:
        if (pid := pending.pop()) in times:
            ours[pid] = times.pop(pid)
            pending += children[pid]
    return Snapshot(
        clock=time.monotonic(),
        idle=sum(idle_seconds(allowed_cpus())),
        steal=sum(getattr(cpu, "steal", 0.0) for cpu in _cpu_times(allowed_cpus())),
        container=cgroup_seconds(),
        ours=ours,
        foreign=times,
    )


def idle_seconds(cpus: Sequence[int]) -> list[float]:
    return [cpu.idle + getattr(cpu, "iowait", 0.0) for cpu in _cpu_times(cpus)]


def _cpu_times(cpus: Sequence[int]) -> list[Any]:
    every = psutil.cpu_times(percpu=True)
    # Some container runtimes show only our CPUs here, numbered from 0.
    return [every[number] for number in cpus] if max(cpus) < len(every) else every[: len(cpus)]


def between(
    start: Snapshot, end: Snapshot, cpus: int | None = None, limit: float | None = None
) -> dict[str, float]:
    """The CPU figures of a `Reading`, on `cpus` cores of which a quota grants `limit`."""
    cpus, limit = cpus or len(allowed_cpus()), limit or cpu_limit()
    wall = end.clock - start.clock
    steal = end.steal - start.steal
    busy = max(0.0, cpus * wall - (end.idle - start.idle) - steal)
    ours = _used(start.ours, end.ours)
    # Others are counted, not inferred: Ray discards the time of workers that exit, and a pipeline
    # that churns through workers must not look like its own neighbour.
    others = max(
        sum(_used(start.foreign, end.foreign)), _total(end.foreign) - _total(start.foreign)
    )
    over_quota = 0.0
    if start.container is not None and end.container is not None:
        inside = end.container - start.container
        if limit < cpus:  # Programs in our cgroup draw on our quota, however idle the host is.
            over_quota = min(others, inside - sum(ours), inside - (limit - 1) * wall) - _ROUNDING_S
        # In a container the other tenants' processes are invisible, but their total is not.
        others += max(0.0, busy - inside)
    others = max(0.0, min(others, busy - sum(ours)))
    # While a whole core stays idle, a neighbour takes nothing from us.
    competing = min(others - _ROUNDING_S, busy + steal - (cpus - 1) * wall)
    # Processes that came and went within the round, such as a DataLoader's workers.
    unseen = min(wall, busy - others - sum(ours))
    figures = {
        "own": busy - others,
        "busiest": max(0.0, unseen, *ours),
        "others": max(0.0, competing * limit / cpus, over_quota),
        "steal": max(0.0, steal - _ROUNDING_S) * limit / cpus,
    }
    return {"cpus": limit} | {name: round(used / wall, 3) for name, used in figures.items()}


def _used(start: Times, end: Times) -> list[float]:
    return [max(0.0, own - start.get(pid, (0.0, 0.0))[0]) for pid, (own, _) in end.items()]


def _total(times: Times) -> float:
    """With the children that have exited, such as a build's compilers."""
    return sum(own + children for own, children in times.values())
