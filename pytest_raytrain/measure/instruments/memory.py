"""The memory that a tree of processes holds."""

import contextlib
from collections.abc import Iterable

import psutil

from pytest_raytrain.process.tree import ProcessTree


class PeakMemory:
    def __init__(self, ours: Iterable[int], others: Iterable[int]) -> None:
        self.bytes = 0
        self._tree = ProcessTree(ours, others)

    def sample(self) -> None:
        self._tree.refresh()
        held = 0
        for process in self._tree.members.values():
            with contextlib.suppress(psutil.Error):
                used = process.memory_info()
                # Every worker maps the libraries and the object store, which would count as often.
                held += used.rss - getattr(used, "shared", 0)
        self.bytes = max(self.bytes, held)
