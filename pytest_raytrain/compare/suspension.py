"""Suspending all processes of one side, and keeping its clock still meanwhile."""

import contextlib
import os
import signal
from collections.abc import Iterable
from pathlib import Path

import psutil

from pytest_raytrain.measure.instruments.cpu_use import Snapshot, machine_counters
from pytest_raytrain.process.pauses import Missed
from pytest_raytrain.process.tree import ProcessTree

_ENDING_S = 5


def start_clock(totals: Path) -> None:
    """Before the side starts, whose processes read this file."""
    totals.write_bytes(Missed(controller=os.getpid()).to_bytes())


class Suspension:
    def __init__(self, supervisor: int, totals: Path) -> None:
        """The supervisor itself stays awake, to end the others if we die."""
        self._supervisor, self._totals = supervisor, totals
        self._tree = ProcessTree([supervisor])
        self._missed = Missed(controller=os.getpid())
        self._since: Snapshot | None = None

    @property
    def pids(self) -> set[int]:
        return set(self._tree.members)

    def suspend(self) -> None:
        self._tree.refresh()
        self._signal(self._tree.members, signal.SIGSTOP)
        self._since = machine_counters()
        while new := self._tree.refresh():  # One may have forked meanwhile.
            self._signal(new, signal.SIGSTOP)

    def resume(self) -> None:
        self._tree.refresh()
        if since := self._since:
            now, was = machine_counters(), self._missed
            self._missed = was._replace(
                seconds=was.seconds + now.clock - since.clock,
                idle=was.idle + now.idle - since.idle,
                steal=was.steal + now.steal - since.steal,
                container=was.container + (now.container or 0) - (since.container or 0),
            )
            with self._totals.open("r+b") as file:
                file.write(self._missed.to_bytes())
        self._signal(self._tree.members, signal.SIGCONT)
        self._since = None

    def end_leftovers(self) -> None:
        """There are none, unless the supervisor was killed."""
        self._tree.refresh()
        self._signal(self._tree.members, signal.SIGTERM)
        _, alive = psutil.wait_procs(list(self._tree.members.values()), _ENDING_S)
        self._signal([one.pid for one in alive], signal.SIGKILL)

    def _signal(self, pids: Iterable[int], number: int) -> None:
        # psutil would first read each one's start time, which takes longer than the signal.
        for pid in pids:
            if pid != self._supervisor:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, number)
