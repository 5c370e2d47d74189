"""A tree of processes, followed as they come and go."""

import contextlib
from collections.abc import Iterable

import psutil


class ProcessTree:
    """Each process's parent is looked up only once, so that refreshing often stays cheap."""

    def __init__(self, roots: Iterable[int], others: Iterable[int] = ()) -> None:
        """`others` are known not to be in the tree, whatever their parent."""
        self.members: dict[int, psutil.Process] = {}
        self._others = set(others)
        for pid in roots:
            with contextlib.suppress(psutil.Error):
                self.members[pid] = psutil.Process(pid)

    def refresh(self) -> list[int]:
        """Returns the ids of the new members."""
        alive = set(psutil.pids())
        self.members = {pid: member for pid, member in self.members.items() if pid in alive}
        self._others &= alive
        unsorted = {}
        for pid in alive - self._others - self.members.keys():
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(pid)
                unsorted[pid] = process, process.ppid()
        new = []
        while born := [pid for pid, (_, parent) in unsorted.items() if parent in self.members]:
            self.members |= {pid: unsorted.pop(pid)[0] for pid in born}
            new += born
        self._others |= unsorted.keys()
        return new
