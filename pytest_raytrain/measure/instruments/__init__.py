"""Instruments read what else happens during a round, such as the use of CPUs and memory."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from pytest_raytrain.measure.machine import cpu_limit
from pytest_raytrain.model.measurement import Reading
from pytest_raytrain.process.clock import monotonic

Gauge = Callable[[], float | None]
"""A gauge returns None where its figure cannot be had."""


@dataclass(frozen=True)
class Readings:
    machine: Reading | None = None
    samples: Mapping[str, float] = field(default_factory=dict)
    """These are values of built-in metrics."""
    pair: int | None = None
    sliced: bool | None = None
    """`pair` and `sliced` describe the turn in which a side's round ended."""


class Instrument:
    def start(self) -> None: ...

    def poll(self) -> None:
        """Another thread calls this about four times a second."""

    def stop(self, rounds: int = 1) -> Readings:
        """Returns readings that hold for each of the rounds since the start."""
        return Readings()

    def restart(self) -> Readings:
        """Ends a round and begins the next without a gap, so one look may serve for both."""
        readings = self.stop()
        self.start()
        return readings

    def close(self) -> None: ...


@dataclass
class Instruments(Instrument):
    """Reads several instruments. The last is nearest to the work, so it also stops first."""

    parts: Sequence[Instrument]
    stopped: Callable[[int, Readings], Readings] | None = None
    """This is called at each stop with the number of rounds, and may add to the readings."""

    def start(self) -> None:
        for instrument in self.parts:
            instrument.start()

    def poll(self) -> None:
        for instrument in self.parts:
            instrument.poll()

    def stop(self, rounds: int = 1) -> Readings:
        return self._join([instrument.stop(rounds) for instrument in reversed(self.parts)], rounds)

    def restart(self) -> Readings:
        return self._join([instrument.restart() for instrument in reversed(self.parts)], rounds=1)

    def close(self) -> None:
        for instrument in self.parts:
            instrument.close()

    def _join(self, parts: Sequence[Readings], rounds: int) -> Readings:
        readings = Readings(
            machine=next((part.machine for part in parts if part.machine), None),
            samples={name: value for part in parts for name, value in part.samples.items()},
        )
        return self.stopped(rounds, readings) if self.stopped else readings


@dataclass
class StoreCpu(Instrument):
    """Reads the share of the machine that the embedded S3 server takes."""

    cpu_seconds: Gauge

    def start(self) -> None:
        self._before, self._since = self.cpu_seconds(), monotonic()

    def stop(self, rounds: int = 1) -> Readings:
        after = self.cpu_seconds()
        if self._before is None or after is None:
            return Readings()
        # The total falls when one of the server's processes ends.
        cores = max(0.0, after - self._before) / (monotonic() - self._since)
        return Readings(samples={"store_cpu_share": min(1.0, cores / cpu_limit())})
