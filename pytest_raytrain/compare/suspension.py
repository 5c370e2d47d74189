"""Suspending all processes of one side, and keeping its clock still meanwhile."""

import contextlib
import os
import signal
import time
from collections.abc import Iterable
from pathlib import Path

import psutil

from pytest_raytrain.measure.instruments.cpu_use import Snapshot, machine_counters
from pytest_raytrain.measure.machine import cpu_quota
from pytest_raytrain.process.pauses import Missed
from pytest_raytrain.process.tree import ProcessTree

_ENDING_S = 5
# A turn can overdraw only the budgets of the two periods in which it begins and ends.
_LONGEST_DEBT_S = 0.2


def start_clock(totals: Path) -> None:
    """Writes the file that a side's processes map, which must exist before they start."""
    totals.write_bytes(Missed(controller=os.getpid()).to_bytes())


def overdrawn_s(start: Snapshot, end: Snapshot, quota: float) -> float:
    """Returns how much longer than this turn a CPU quota takes to grant what the turn used.

    Both sides draw on one budget, which the kernel refills ten times a second. A side waits that
    time out on its own clock, or its burst would throttle the other side's next slice.
    """
    used_s = (end.container or 0.0) - (start.container or 0.0)
    return max(0.0, min(used_s / quota - (end.clock - start.clock), _LONGEST_DEBT_S))


class Suspension:
    def __init__(self, supervisor: int, totals: Path) -> None:
        """The supervisor itself stays awake, to end the others if we die."""
        self._supervisor, self._totals = supervisor, totals
        self._tree = ProcessTree([supervisor])
        self._missed = Missed(controller=os.getpid())
        self._suspended: Snapshot | None = None
        self._resumed: Snapshot | None = None
        self._quota = cpu_quota()

    @property
    def pids(self) -> set[int]:
        return set(self._tree.members)

    def suspend(self) -> None:
        self._tree.refresh()
        self._signal(self._tree.members, signal.SIGSTOP)
        self._suspended = machine_counters()
        if self._quota and self._resumed:
            time.sleep(overdrawn_s(self._resumed, self._suspended, self._quota))
            self._suspended = machine_counters()
        while new := self._tree.refresh():  # A process may have forked meanwhile.
            self._signal(new, signal.SIGSTOP)

    def resume(self) -> None:
        self._tree.refresh()
        if since := self._suspended:
            now, missed = machine_counters(), self._missed
            self._resumed = now
            self._missed = missed._replace(
                seconds=missed.seconds + now.clock - since.clock,
                idle=missed.idle + now.idle - since.idle,
                steal=missed.steal + now.steal - since.steal,
                container=missed.container + (now.container or 0) - (since.container or 0),
            )
            with self._totals.open("r+b") as file:
                file.write(self._missed.to_bytes())
        self._signal(self._tree.members, signal.SIGCONT)
        self._suspended = None

    def end_leftovers(self) -> None:
        """Ends the processes that are left over if the supervisor was killed."""
        self._tree.refresh()
        self._signal(self._tree.members, signal.SIGTERM)
        _, alive = psutil.wait_procs(list(self._tree.members.values()), _ENDING_S)
        self._signal([process.pid for process in alive], signal.SIGKILL)

    def _signal(self, pids: Iterable[int], number: int) -> None:
        # psutil would first read each start time, which takes longer than the signal.
        for pid in pids:
            if pid != self._supervisor:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, number)
