"""Suspending all processes of one side, and keeping its clock still meanwhile."""

import contextlib
import os
from pathlib import Path

import psutil

from pytest_raytrain.measure.cpu_use import Snapshot, machine_counters
from pytest_raytrain.process.pauses import Missed

_ENDING_S = 5


class Suspension:
    def __init__(self, totals: Path) -> None:
        """The side's processes are to find the file of `totals` when they start."""
        self._missed = Missed(controller=os.getpid())
        self._totals = totals
        totals.write_bytes(self._missed.to_bytes())
        self._known: list[psutil.Process] = []
        self._since: Snapshot | None = None

    def suspend(self, supervisor: int) -> None:
        """All below the supervisor, which stays awake to end them if we die."""
        _signal(self._known, "suspend")
        self._since = machine_counters()
        # Listing is slow, so it comes second. Until none is new, since a new one may fork.
        with contextlib.suppress(psutil.NoSuchProcess):
            while True:
                found = psutil.Process(supervisor).children(recursive=True)
                new = list({*found} - {*self._known})
                self._known = found or self._known
                if not new:
                    return
                _signal(new, "suspend")

    def resume(self) -> None:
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
        _signal(self._known, "resume")
        self._since = None

    def end_leftovers(self) -> None:
        """There are none, unless the supervisor was killed."""
        left = {one for one in self._known if one.is_running()}
        for process in list(left):
            with contextlib.suppress(psutil.Error):
                left.update(process.children(recursive=True))
        _signal(list(left), "terminate")
        _signal(psutil.wait_procs(list(left), _ENDING_S)[1], "kill")


def _signal(processes: list[psutil.Process], method: str) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            getattr(process, method)()
