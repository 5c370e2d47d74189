"""Reads what the object stores hold and spill."""

from collections.abc import Callable
from dataclasses import dataclass

from pytest_raytrain.measure.instruments import Gauge, Instrument, Readings
from pytest_raytrain.model.measurement import PEAK_REFERENCED, PEAK_STORE
from pytest_raytrain.process.clock import monotonic

# Ray asks every worker for the totals, which is too dear for each of a stream's rounds.
_ASKING_S = 3


@dataclass
class ObjectStoreUse(Instrument):
    referenced_bytes: Gauge
    """This is cheap, but misses an object that only a process's mapping keeps in the store."""
    totals: Callable[[], tuple[float, float] | None]
    """This returns the bytes that the stores hold, and all that they have spilled so far."""
    may_spill: Callable[[float], bool]
    _peak: float | None = None
    _spilled: float | None = None
    _asked_at: float = 0.0

    def start(self) -> None:
        self._peak = None
        self._ask()

    def poll(self) -> None:
        if (held := self.referenced_bytes()) is not None:
            self._peak = max(self._peak or 0.0, held)

    def stop(self, rounds: int = 1) -> Readings:
        self.poll()
        return self._readings(rounds, asks=True)

    def restart(self) -> Readings:
        """What is spilled between two answers counts with the later one."""
        self.poll()
        is_due = monotonic() - self._asked_at >= _ASKING_S or self.may_spill(self._peak or 0.0)
        return self._readings(1, asks=is_due)

    def _readings(self, rounds: int, *, asks: bool) -> Readings:
        samples, spilled_before = {}, self._spilled
        held = self._ask() if asks else 0.0
        if self._peak is not None:
            samples = {PEAK_REFERENCED: self._peak, PEAK_STORE: max(self._peak, held)}
        if spilled_before is not None and self._spilled is not None:
            # The total falls when a node is lost.
            samples["spilled_bytes"] = max(0.0, self._spilled - spilled_before) / max(1, rounds)
        self._peak = None
        return Readings(samples=samples)

    def _ask(self) -> float:
        held, self._spilled = self.totals() or (0.0, None)
        self._asked_at = monotonic()
        return held
