"""What is read beside a round, besides its time."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from pytest_raytrain.gate.model import Reading
from pytest_raytrain.measure.machine import cpu_limit
from pytest_raytrain.process.clock import monotonic

Gauge = Callable[[], float | None]
"""None where the figure cannot be had."""


@dataclass(frozen=True)
class Readings:
    machine: Reading | None = None
    samples: Mapping[str, float] = field(default_factory=dict)
    """Of built-in metrics."""


class Instrument:
    def start(self) -> None: ...

    def poll(self) -> None:
        """About four times a second, from another thread."""

    def stop(self, rounds: int = 1) -> Readings:
        """For each of the rounds since the start."""
        return Readings()

    def close(self) -> None: ...


@dataclass
class Instruments(Instrument):
    """Several as one. The last is nearest to the work: it starts last, and stops first."""

    each: Sequence[Instrument]

    def start(self) -> None:
        for one in self.each:
            one.start()

    def poll(self) -> None:
        for one in self.each:
            one.poll()

    def stop(self, rounds: int = 1) -> Readings:
        found = [one.stop(rounds) for one in reversed(self.each)]
        return Readings(
            next((one.machine for one in found if one.machine), None),
            {name: value for one in found for name, value in one.samples.items()},
        )

    def close(self) -> None:
        for one in self.each:
            one.close()


@dataclass
class PeakObjectStore(Instrument):
    held_bytes: Gauge
    _peak: float | None = None

    def start(self) -> None:
        self._peak = None

    def poll(self) -> None:
        if (held := self.held_bytes()) is not None:
            self._peak = max(self._peak or 0.0, held)

    def stop(self, rounds: int = 1) -> Readings:
        self.poll()
        return Readings(
            samples={} if self._peak is None else {"peak_object_store_bytes": self._peak}
        )


@dataclass
class _Counter(Instrument):
    total: Gauge

    def start(self) -> None:
        self._before, self._since = self.total(), monotonic()

    def stop(self, rounds: int = 1) -> Readings:
        if self._before is None or (now := self.total()) is None:
            return Readings()
        # A total falls when a node or a process is lost.
        return Readings(samples=self._samples(max(0.0, now - self._before), rounds))

    def _samples(self, gain: float, rounds: int) -> dict[str, float]:
        raise NotImplementedError


class Spilling(_Counter):
    def _samples(self, gain: float, rounds: int) -> dict[str, float]:
        return {"spilled_bytes": gain / max(1, rounds)}


class StoreCpu(_Counter):
    def _samples(self, gain: float, rounds: int) -> dict[str, float]:
        return {"store_cpu_share": min(1.0, gain / (monotonic() - self._since) / cpu_limit())}
