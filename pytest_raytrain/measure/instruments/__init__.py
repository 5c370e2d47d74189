"""What is read beside a round, besides its time."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from pytest_raytrain.measure.machine import cpu_limit
from pytest_raytrain.model.measurement import Reading
from pytest_raytrain.process.clock import monotonic

Gauge = Callable[[], float | None]
"""None where the figure cannot be had."""


@dataclass(frozen=True)
class Readings:
    machine: Reading | None = None
    samples: Mapping[str, float] = field(default_factory=dict)
    """Of built-in metrics."""
    pair: int | None = None
    sliced: bool | None = None
    """These two describe the turn in which a side's round ended."""


class Instrument:
    def start(self) -> None: ...

    def poll(self) -> None:
        """About four times a second, from another thread."""

    def stop(self, rounds: int = 1) -> Readings:
        """For each of the rounds since the start."""
        return Readings()

    def restart(self) -> Readings:
        """Between two rounds that have no gap, where one look can serve both."""
        readings = self.stop()
        self.start()
        return readings

    def close(self) -> None: ...


@dataclass
class Instruments(Instrument):
    """Several as one. The last is nearest to the work: it starts last, and stops first."""

    each: Sequence[Instrument]
    stopped: Callable[[int, Readings], Readings] | None = None
    """Hears of each stop and of how many rounds it ended, and may add to the readings."""

    def start(self) -> None:
        for one in self.each:
            one.start()

    def poll(self) -> None:
        for one in self.each:
            one.poll()

    def stop(self, rounds: int = 1) -> Readings:
        readings = _joined([one.stop(rounds) for one in reversed(self.each)])
        return self.stopped(rounds, readings) if self.stopped else readings

    def restart(self) -> Readings:
        readings = _joined([one.restart() for one in reversed(self.each)])
        return self.stopped(1, readings) if self.stopped else readings

    def close(self) -> None:
        for one in self.each:
            one.close()


def _joined(found: Sequence[Readings]) -> Readings:
    return Readings(
        next((one.machine for one in found if one.machine), None),
        {name: value for one in found for name, value in one.samples.items()},
    )


@dataclass
class StoreCpu(Instrument):
    cpu_seconds: Gauge

    def start(self) -> None:
        self._before, self._since = self.cpu_seconds(), monotonic()

    def stop(self, rounds: int = 1) -> Readings:
        before, since = self._before, self._since
        self.start()
        if before is None or self._before is None:
            return Readings()
        # The total falls when one of the server's processes ends.
        cores = max(0.0, self._before - before) / (self._since - since)
        return Readings(samples={"store_cpu_share": min(1.0, cores / cpu_limit())})

    def restart(self) -> Readings:
        return self.stop()
