"""Makes rounds of the many short timings of a plain benchmark."""

import math
import platform
from collections.abc import Callable
from itertools import pairwise
from statistics import fmean, median

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.measure.instruments import Instrument
from pytest_raytrain.measure.instruments.probe import inline_seconds
from pytest_raytrain.measure.metrics import stored
from pytest_raytrain.model.measurement import Round
from pytest_raytrain.model.rules import MAX_ROUNDS
from pytest_raytrain.process.clock import monotonic

# A round is long enough for the machine's speed to be read, even if the calls get somewhat faster.
STRETCH_S = 0.4
_READING_S = 0.25
_SIZING_S = 0.1


class BenchmarkRounds:
    """Each round is the mean call of equally many timings, so that every call weighs the same."""

    def __init__(
        self,
        instruments: Instrument,
        size: float,
        seconds: float = 0.0,
        clock: Callable[[], float] = monotonic,
    ) -> None:
        """A round has at least `size` timings, and as many as usually take `seconds`."""
        self.rounds: list[Round] = []
        self._instruments, self._clock = instruments, clock
        self._size, self._seconds = max(1.0, size), seconds
        self._arrivals: list[float] = []
        self._timings: list[float] = []
        self._cuts = 0
        self._unread: list[float] = []
        """Rounds that are too short for a reading of the machine share one."""

    def begin(self) -> None:
        self._instruments.start()
        self._inline_s, self._since = inline_seconds(), self._clock()

    def add(self, seconds: float) -> None:
        self._timings.append(seconds)
        if self._seconds and not self._find_size():
            return
        while (end := round((self._cuts + 1) * self._size)) <= len(self._timings):
            self._unread.append(fmean(self._timings[round(self._cuts * self._size) : end]))
            self._cuts += 1
            is_last = len(self._timings) - end < self._size
            is_due = self._clock() - self._since >= _READING_S or len(self._unread) >= MAX_ROUNDS
            if is_last and is_due:
                self.end()
                self.begin()

    def end(self) -> None:
        inline_s = stored(fmean([self._inline_s, inline_seconds()]))
        readings = self._instruments.stop(len(self._unread))
        machine = readings.machine
        if machine and inline_s > 0:
            machine = machine.but(inline={f"inline {platform.python_version()}": inline_s})
        if machine and self._unread:
            lasted_s = max(1e-9, self._clock() - self._since) / len(self._unread)
            machine = machine.but(seconds=stored(lasted_s))
        if not self.rounds and max(self._timings) <= 0:
            raise RaytrainError(
                "The benchmark's timer says that the calls took no time. Is its clock frozen?"
            )
        pair, sliced = readings.pair, readings.sliced
        self.rounds += [
            Round(rows=1, seconds=max(mean_s, 1e-12), machine=machine, pair=pair, sliced=sliced)
            for mean_s in self._unread
        ]
        self._unread = []

    def _find_size(self) -> bool:
        """Goes by our own clock, since the benchmark's timer may count something else."""
        self._arrivals.append(self._clock())
        if self._arrivals[-1] - self._arrivals[0] < _SIZING_S:
            return False
        usual = median(later - earlier for earlier, later in pairwise(self._arrivals))
        self._size, self._seconds = math.ceil(max(self._size, self._seconds / usual)), 0.0
        return True
