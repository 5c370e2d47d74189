"""Works out who used the CPUs between two moments: this run, other programs, or the hypervisor."""

import contextlib
import itertools
import os
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import psutil

from pytest_raytrain.measure.machine import allowed_cpus, cgroup_seconds, cpu_limit
from pytest_raytrain.process.clock import monotonic
from pytest_raytrain.process.pauses import missed, with_missed

# The kernel counts in ticks of 10 ms, so a short round can show this much that never happened.
_ROUNDING_S = 0.03
_KERNEL_THREADS = 2
# These are positions among the fields that follow the name in proc_pid_stat(5).
_STATE, _PROCESSOR = 0, 36
# A thread that left no figures is taken to have waited at most this many times as long as it ran.
_WAITS_A_RUN = 3
# Kernel threads are most of a machine's processes, so each is looked at only once.
_kernel_threads: set[int] = set()

Times = dict[int, tuple[float, float]]
"""Maps a pid to the CPU seconds of that process, and of the children that it has waited for."""
Threads = dict[int, tuple[float, float]]
"""Maps a thread's id to the seconds for which it has run, and has waited for a core."""


@dataclass(frozen=True)
class Snapshot:
    clock: float
    idle: float
    steal: float
    container: float | None = None
    listed_cpus: int | None = None
    """The idle time is that of so many CPUs. It is 0 where the kernel keeps no such times."""
    ours: dict[int, float] = field(default_factory=dict)
    """These are CPU seconds by pid, without the process that takes the snapshots."""
    sampler: float = 0.0
    """These are the CPU seconds of the process that takes the snapshots."""
    threads: Threads = field(default_factory=dict)
    foreign: Times = field(default_factory=dict)


def first_snapshot(roots: Collection[int]) -> Snapshot:
    """The processes in `roots`, and their descendants, count as ours."""
    # The walk over all processes is slow, so it stays outside the span between the two snapshots.
    ours, foreign = _processes(roots)
    threads = _threads(ours)
    return replace(_counters(ours), threads=threads, foreign=foreign)


def second_snapshot(roots: Collection[int], first: Snapshot) -> Snapshot:
    snapshot = _counters(first.ours)
    ours, foreign = _processes(roots)
    with_newcomers = _cpu_seconds(ours) | snapshot.ours
    return replace(snapshot, ours=with_newcomers, threads=_threads(ours), foreign=foreign)


def machine_counters() -> Snapshot:
    cpus = _cpu_times(allowed_cpus())
    return Snapshot(
        idle=sum(map(_idle, cpus)),
        steal=sum(getattr(cpu, "steal", 0.0) for cpu in cpus),
        listed_cpus=len(cpus) if any(any(times) for times in cpus) else 0,
        container=cgroup_seconds(),
        clock=monotonic(),
    )


def _counters(ours: Iterable[int]) -> Snapshot:
    """Leaves out the other side's turns in a comparison."""
    machine, away = with_missed(machine_counters)
    return replace(
        machine,
        idle=machine.idle - away.idle,
        steal=machine.steal - away.steal,
        container=machine.container and machine.container - away.container,
        sampler=time.process_time(),
        ours=_cpu_seconds(ours),
    )


def _processes(roots: Collection[int]) -> tuple[list[int], Times]:
    """Returns the pids of our processes apart from this one, and the times of all others."""
    times: Times = {}
    children = defaultdict(list)
    pids = set(psutil.pids())
    _kernel_threads.intersection_update(pids)
    for pid in pids - _kernel_threads:
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            with process.oneshot():
                used, parent = process.cpu_times(), process.ppid()
                # The kernel's threads mostly do our own paging and I/O.
                if parent == _KERNEL_THREADS and not process.cmdline():
                    _kernel_threads.add(pid)
                    continue
            times[pid] = (used.user + used.system, used.children_user + used.children_system)
            children[parent].append(pid)

    def take(pending: list[int]) -> list[int]:
        taken = []
        while pending:
            if times.pop(pid := pending.pop(), None):
                taken.append(pid)
                pending += children[pid]
        return taken

    ours = take(list(roots))
    take([missed().controller])  # The other side of a comparison runs only while we do not.
    return [pid for pid in ours if pid != os.getpid()], times


def _cpu_seconds(pids: Iterable[int]) -> dict[int, float]:
    """Reads each process's own clock, whose id is what clock_getcpuclockid(3) gives on Linux."""
    seconds = {}
    for pid in pids:
        with contextlib.suppress(OSError):
            seconds[pid] = time.clock_gettime(~pid << 3 | 2)
    return seconds


def _threads(pids: Iterable[int]) -> Threads:
    threads = {}
    for pid in pids:
        with contextlib.suppress(OSError):
            for thread in os.listdir(f"/proc/{pid}/task"):  # noqa: PTH208
                with contextlib.suppress(OSError, ValueError):
                    ran, waited, _ = map(int, _read(f"/proc/{pid}/task/{thread}/schedstat").split())
                    threads[int(thread)] = (ran / 1e9, waited / 1e9)
    return threads


def _read(path: str) -> bytes:
    """A file object would cost more than the reading, and Ray has hundreds of threads."""
    file = os.open(path, os.O_RDONLY)
    try:
        return os.read(file, 1024)
    finally:
        os.close(file)


def running_on(pids: Iterable[int]) -> int | None:
    """Returns the core of the first of these processes whose main thread is running."""
    for pid in pids:
        with contextlib.suppress(OSError):
            # The process's own file would sum up all its threads, and Ray has hundreds.
            fields = _read(f"/proc/{pid}/task/{pid}/stat").rpartition(b")")[2].split()
            if fields and fields[_STATE] == b"R":
                return int(fields[_PROCESSOR])
    return None


def idle_seconds(cpus: Sequence[int]) -> list[float]:
    """Returns a time for each CPU. Under lxcfs the kernel lists fewer, which then repeat."""
    return list(itertools.islice(itertools.cycle(map(_idle, _cpu_times(cpus))), len(cpus)))


def _idle(times: Any) -> float:
    return float(times.idle + getattr(times, "iowait", 0.0))


def _cpu_times(cpus: Sequence[int]) -> list[Any]:
    every = psutil.cpu_times(percpu=True)
    # Some container runtimes show only our CPUs here, numbered from 0.
    return [every[number] for number in cpus] if max(cpus) < len(every) else every[: len(cpus)]


def between(
    start: Snapshot, end: Snapshot, cpus: int | None = None, limit: float | None = None
) -> dict[str, float]:
    """Returns the CPU figures of a `Reading`, on `cpus` cores of which a quota grants `limit`."""
    cpus = cpus or end.listed_cpus or len(allowed_cpus())
    limit = min(cpus, limit or cpu_limit())
    wall = end.clock - start.clock
    steal = end.steal - start.steal
    sampler = end.sampler - start.sampler
    busy = max(0.0, cpus * wall - (end.idle - start.idle) - steal - sampler)
    ours = [max(0.0, used - start.ours.get(pid, 0.0)) for pid, used in end.ours.items()]
    # Others are counted, not inferred: Ray discards the time of workers that exit, and a pipeline
    # that churns through workers must not look like its own neighbour.
    others = _used(start.foreign, end.foreign)
    if end.listed_cpus == 0:
        busy = sum(ours) + others
    over_quota = 0.0
    if start.container is not None and end.container is not None:
        inside = end.container - start.container - sampler
        if limit < cpus:  # Programs in our cgroup draw on our quota, however idle the host is.
            over_quota = min(others, inside - sum(ours), inside - (limit - 1) * wall) - _ROUNDING_S
        # In a container the other tenants' processes are invisible, but their total is not.
        others += max(0.0, busy - inside)
    others = max(0.0, min(others, busy - sum(ours)))
    # While a whole core stays idle, a neighbour takes nothing from us.
    competing = min(others - _ROUNDING_S, busy + steal - (cpus - 1) * wall)
    # What remains is the kernel's work for us, and processes that came and went, as workers do.
    unseen = busy - others - sum(ours)
    unseen -= max(-_ROUNDING_S, min(_ROUNDING_S, unseen))
    own = sum(ours) + unseen
    others = max(0.0, competing * limit / cpus, over_quota)
    figures = {
        "own": own,
        "busiest": max(0.0, min(wall, unseen), *ours),
        "others": others,
        "steal": max(0.0, steal - _ROUNDING_S) * limit / cpus,
        "waited": max(over_quota, _waited(start.threads, end.threads, own, others)),
    }
    return {"cpus": limit} | {name: round(used / wall, 3) for name, used in figures.items()}


def _waited(start: Threads, end: Threads, own: float, others: float) -> float:
    ran = waited = 0.0
    for thread, (has_run, has_waited) in end.items():
        had_run, had_waited = start.get(thread, (0.0, 0.0))
        ran, waited = ran + max(0.0, has_run - had_run), waited + max(0.0, has_waited - had_waited)
    # A thread that has ended took its figures with it, and may have waited whenever others ran.
    ended = own - ran
    return waited + (min(others * ended / own, _WAITS_A_RUN * ended) if ended > 0 else 0.0)


def _used(start: Times, end: Times) -> float:
    """Returns the CPU seconds of those processes, and of their children that have exited."""
    living = sum(max(0.0, end[pid][0] - start.get(pid, (0.0, 0.0))[0]) for pid in end)
    # A build's compilers show only in this total, which falls when a whole family ends.
    with_children = sum(map(sum, end.values())) - sum(map(sum, start.values()))
    return max(living, with_children)
