"""The memory that a tree of processes holds."""

from collections.abc import Iterable

import psutil

from pytest_raytrain.process.tree import ProcessTree


class PeakMemory:
    def __init__(self, ours: Iterable[int], others: Iterable[int]) -> None:
        self.bytes = 0
        self._held: dict[int, int] = {}
        self._tree = ProcessTree(ours, others)

    def sample(self) -> None:
        self._tree.refresh()
        self._held = {pid: _held_bytes(process) for pid, process in self._tree.members.items()}
        self.bytes = max(self.bytes, sum(self._held.values()))

    def sample_largest(self) -> None:
        """This costs little, so it is done often enough to meet a brief peak."""
        if self._held:
            pid = max(self._held, key=self._held.__getitem__)
            gain = _held_bytes(self._tree.members[pid]) - self._held[pid]
            self.bytes = max(self.bytes, sum(self._held.values()) + gain)


def _held_bytes(process: psutil.Process) -> int:
    try:
        used = process.memory_info()
    except psutil.Error:
        return 0
    # Every worker maps the libraries and the object store, which would count as often.
    return int(used.rss - getattr(used, "shared", 0))
