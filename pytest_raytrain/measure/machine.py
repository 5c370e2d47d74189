"""Describes this machine's hardware, as far as this process may use it."""

import math
import os
import platform
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import psutil

_CGROUP = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def allowed_cpus() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def cpu_limit(root: Path = _CGROUP, membership: Path = _MEMBERSHIP) -> float:
    """Returns the cores that we may use, after affinity and cgroup quotas."""
    return cpu_quota(root, membership) or float(len(allowed_cpus()))


def cpu_quota(root: Path = _CGROUP, membership: Path = _MEMBERSHIP) -> float | None:
    """Returns the cgroup's quota in cores, or None unless that is fewer than we may run on."""
    limits = []
    for folder in _cgroups("cpu", root, membership):
        fields = _words(folder / "cpu.max") or (
            _words(folder / "cpu.cfs_quota_us") + _words(folder / "cpu.cfs_period_us")
        )
        if len(fields) == 2 and fields[0].isdigit():
            limits.append(int(fields[0]) / int(fields[1]))
    return min((limit for limit in limits if limit < len(allowed_cpus())), default=None)


def memory_limit(root: Path = _CGROUP, membership: Path = _MEMBERSHIP) -> int:
    """Returns the bytes that we may use, after cgroup limits."""
    limits = [psutil.virtual_memory().total]
    for folder in _cgroups("memory", root, membership):
        fields = _words(folder / "memory.max") + _words(folder / "memory.limit_in_bytes")
        limits += [int(field) for field in fields if field.isdigit()]
    return min(limits)


def memory_available(root: Path = _CGROUP, membership: Path = _MEMBERSHIP) -> int:
    """Returns the bytes that are free, after cgroup limits. Cached files count as free."""
    free = [psutil.virtual_memory().available]
    for folder in _cgroups("memory", root, membership):
        limit = _words(folder / "memory.max") + _words(folder / "memory.limit_in_bytes")
        used = _words(folder / "memory.current") + _words(folder / "memory.usage_in_bytes")
        if limit and used and limit[0].isdigit():
            words = _words(folder / "memory.stat")
            stat = dict(zip(words[::2], words[1::2], strict=False))
            names = ("active_file", "inactive_file")
            files = [stat.get(f"total_{name}", stat.get(name, 0)) for name in names]
            free.append(int(limit[0]) - int(used[0]) + sum(map(int, files)))
    return min(free)


def cgroup_seconds(root: Path = _CGROUP, membership: Path = _MEMBERSHIP) -> float | None:
    """Returns the CPU time that our cgroup has used, or None if that is the whole machine."""
    for folder in _cgroups("cpuacct", root, membership):
        # Only the machine's own root lacks cpu.max (version 2), or has release_agent (version 1).
        if (folder / "cpu.max").exists():
            words = _words(folder / "cpu.stat")
            return int(words[1]) / 1e6 if words[:1] == ["usage_usec"] else None
        if (words := _words(folder / "cpuacct.usage")) and not (folder / "release_agent").exists():
            return int(words[0]) / 1e9
    return None


def _cgroups(controller: str, root: Path, membership: Path) -> Iterator[Path]:
    """Yields our cgroup and its parents, in either version, since any of them may have a limit."""
    for line in _read(membership).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            base = root / controller if controllers else root
            yield from (base / part for part in (group, *group.parents))


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def _words(path: Path) -> list[str]:
    return _read(path).split()


def cpu_model(cpuinfo: str) -> str:
    """Names the processor without its clock speed, and with the generation that clouds hide."""
    fields = dict(re.findall(r"^(.+?)[ \t]*:[ \t]*(.*)$", cpuinfo.split("\n\n")[0], re.MULTILINE))
    name = fields.get("model name") or platform.machine()
    name = re.sub(r"\((R|TM)\)|@.*|[\d.]+ ?[GM]Hz|\bCPU\b|\bProcessor\b", " ", name)
    numbers = ("cpu family", "model", "CPU implementer", "CPU part")
    return " ".join([*name.split(), *(fields[key] for key in numbers if key in fields)])


def nominal_gib(size: int) -> int:
    """Returns the size on the price list. The kernel keeps back a share that varies by boot."""
    sizes = [1, *(step << power for power in range(16) for step in (2, 3))]
    return min(sizes, key=lambda gib: abs(math.log(gib * 2**30 / (size * 1.03))))


def local_facts() -> dict[str, str]:
    facts = {
        "cpu": cpu_model(_read(Path("/proc/cpuinfo"))),
        "cores": f"{cpu_limit():.3g}",
        "memory": f"{nominal_gib(memory_limit())}GiB",
    }
    # Under a quota, work runs in bursts on more cores than that, and so at another speed.
    return facts | {"cores_by": "quota"} if cpu_quota() else facts


def cluster_facts(nodes: Sequence[Mapping[str, str]]) -> dict[str, str]:
    """Returns one description of several nodes, whatever their order."""
    kinds = sorted(Counter(tuple(sorted(node.items())) for node in nodes).items())
    names = dict.fromkeys(name for node in nodes for name in node)
    facts = {name: " + ".join(dict(kind).get(name, "none") for kind, _ in kinds) for name in names}
    return facts | {"nodes": " + ".join(str(count) for _, count in kinds)}
