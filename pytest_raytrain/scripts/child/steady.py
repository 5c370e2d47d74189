"""Cuts the script's writes into rounds, for as long as it may turn out to be a long job."""

import contextlib
import queue
import sys
import threading
from collections.abc import Iterator

from pytest_raytrain.measure.streams.steady_job import refusal_of, stretches_of_job
from pytest_raytrain.process.clock import monotonic
from pytest_raytrain.ray_compat.datasets.running_writes import RunningWrites
from pytest_raytrain.scripts.child.line import Line
from pytest_raytrain.scripts.messages import Cut, IsLong, Refused

# A job that has written for so long, and so many blocks, has enough of both for a save's rounds.
LONG_S, _MANY_BLOCKS = 30, 30


class SteadyWrites:
    def __init__(self, line: Line) -> None:
        self._line, self._is_asked = line, line.launch.cutting == "always"
        self._written: queue.SimpleQueue[int | None] = queue.SimpleQueue()
        self._writes = RunningWrites(self._has_written, self._write_begins)
        self._cutter = threading.Thread(target=self._cut, name="raytrain-cuts", daemon=True)
        self._is_cutting = threading.Event()
        self._can_be_cut, self._first_at, self._blocks = True, 0.0, 0
        line.on_end_of_job = self._writes.end

    @contextlib.contextmanager
    def following(self) -> Iterator[None]:
        with self._writes.following():
            yield
        if self._cutter.is_alive():
            self._written.put(None)
            self._cutter.join()

    def connected(self) -> None:
        """Starts the cutting, so that the job's start counts from this moment."""
        if not self._is_cutting.is_set():
            self._cutter.start()
            self._is_cutting.wait()

    def _cut(self) -> None:
        for stretch in stretches_of_job(self._rows):
            self._line.send(Cut(stretch))

    def _rows(self) -> Iterator[int]:
        self._is_cutting.set()
        return filter(None, iter(self._written.get, None))

    def _write_begins(self, earlier_work: str | None) -> None:
        if earlier_work:
            self._can_be_cut = False
            if self._is_asked:
                self._line.send(Refused(str(refusal_of(earlier_work))))

    def _has_written(self, rows: int) -> None:
        self._written.put(rows)
        self._first_at, self._blocks = self._first_at or monotonic(), self._blocks + 1
        is_long = monotonic() - self._first_at >= LONG_S and self._blocks >= _MANY_BLOCKS
        # A script that prepares its data and then trains is measured by its fit.
        if self._can_be_cut and (self._is_asked or (is_long and "ray.train" not in sys.modules)):
            self._can_be_cut = False
            self._line.send(IsLong())
