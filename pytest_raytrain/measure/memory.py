"""The memory that a tree of processes holds."""

import contextlib
from collections.abc import Iterable

import psutil


class PeakMemory:
    """It looks up a process's parent only once, so that sampling often stays cheap."""

    def __init__(self, ours: Iterable[int], others: Iterable[int]) -> None:
        self.bytes = 0
        self._ours: dict[int, psutil.Process] = {}
        self._others = set(others)
        for pid in ours:
            with contextlib.suppress(psutil.Error):
                self._ours[pid] = psutil.Process(pid)

    def sample(self) -> None:
        for pid in psutil.pids():
            if pid not in self._ours and pid not in self._others:
                self._sort(pid)
        held = 0
        for pid, process in list(self._ours.items()):
            try:
                used = process.memory_info()
            except psutil.Error:
                del self._ours[pid]
            else:
                # Every worker maps the libraries and the object store, which would count as often.
                held += used.rss - getattr(used, "shared", 0)
        self.bytes = max(self.bytes, held)

    def _sort(self, pid: int) -> None:
        with contextlib.suppress(psutil.Error):
            if (process := psutil.Process(pid)).ppid() in self._ours:
                self._ours[pid] = process
                return
        self._others.add(pid)
