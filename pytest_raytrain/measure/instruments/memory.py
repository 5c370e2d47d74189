"""Samples the memory that a tree of processes holds."""

import contextlib
import re
from collections.abc import Collection, Iterable
from pathlib import Path

import psutil

from pytest_raytrain.process.tree import ProcessTree
from pytest_raytrain.ray_compat import forks


class PeakMemory:
    """What a fork server's workers share counts once, and a server without workers not at all."""

    def __init__(self, ours: Iterable[int], others: Iterable[int]) -> None:
        self.bytes = 0
        # gVisor does not tell them, so there the object store would count once for each worker.
        self.tells_shared_pages = getattr(psutil.Process().memory_info(), "shared", 0) > 0
        self._held: dict[int, int] = {}
        self._tree = ProcessTree(ours, others)
        self._servers: set[int] = set()
        self._forks: dict[int, tuple[int, int]] = {}
        """Maps each forked worker to its server, and to the bytes that the two share."""

    @property
    def pids(self) -> Collection[int]:
        return self._tree.members.keys()

    def sample(self) -> None:
        for pid in self._tree.refresh():
            with contextlib.suppress(psutil.Error, OSError):
                self._classify(self._tree.members[pid])
        alive = self._tree.members.keys()
        self._servers &= alive
        self._forks = {pid: self._forks[pid] for pid in self._forks.keys() & alive}
        self._held = {pid: self._own_bytes(pid) for pid in alive - self._servers}
        for server, shared in self._forks.values():
            self._held[server] = max(shared, self._held.get(server, 0))
        self.bytes = max(self.bytes, sum(self._held.values()))

    def sample_largest(self) -> None:
        """Reads only the largest process, which is cheap enough to catch a brief peak."""
        if others := self._held.keys() & self._tree.members.keys() - self._servers:
            pid = max(others, key=self._held.__getitem__)
            gain = self._own_bytes(pid) - self._held[pid]
            self.bytes = max(self.bytes, sum(self._held.values()) + gain)

    def _classify(self, new: psutil.Process) -> None:
        if (parent := new.ppid()) in self._servers:
            self._forks[new.pid] = parent, _inherited_bytes(new.pid)
        elif forks.SERVER in new.cmdline():
            self._servers.add(new.pid)

    def _own_bytes(self, pid: int) -> int:
        try:
            used = self._tree.members[pid].memory_info()
        except psutil.Error:
            return 0
        _, inherited = self._forks.get(pid, (0, 0))
        # Every worker maps the libraries and the object store, which would count as often.
        return max(0, int(used.rss - getattr(used, "shared", 0)) - inherited)


def _inherited_bytes(pid: int) -> int:
    """The kernel walks every page for this, so it is read once for each worker."""
    text = Path(f"/proc/{pid}/smaps_rollup").read_text()
    kilobytes = {name: int(size) for name, size in re.findall(r"(\w+): +(\d+) kB", text)}
    return 1024 * max(0, kilobytes.get("Anonymous", 0) - kilobytes.get("Private_Dirty", 0))
