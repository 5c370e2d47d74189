"""A tree of processes, followed as they come and go."""

import contextlib
from collections.abc import Iterable

import psutil


class ProcessTree:
    """It looks up a process's parent only once, so that looking often stays cheap."""

    def __init__(self, roots: Iterable[int], others: Iterable[int] = ()) -> None:
        """`others` are known not to be in it, whatever their parent."""
        self.members: dict[int, psutil.Process] = {}
        self._others = set(others)
        for pid in roots:
            with contextlib.suppress(psutil.Error):
                self.members[pid] = psutil.Process(pid)

    def refresh(self) -> list[int]:
        """Returns the new members."""
        alive = set(psutil.pids())
        self.members = {pid: one for pid, one in self.members.items() if pid in alive}
        self._others &= alive
        unsorted = {}
        for pid in alive - self._others - self.members.keys():
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(pid)
                unsorted[pid] = process, process.ppid()
        new = []
        while found := [pid for pid, (_, parent) in unsorted.items() if parent in self.members]:
            self.members |= {pid: unsorted.pop(pid)[0] for pid in found}
            new += found
        self._others |= unsorted.keys()
        return new
