"""The driver's side of a measured fit: runs the instruments, in step with the slowest rank."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from pytest_raytrain.measure.instruments import Instrument, Readings
from pytest_raytrain.measure.rank_log import RankLog
from pytest_raytrain.process.clock import monotonic

# Rounds shorter than this share a reading: each one costs a walk over all processes.
_SHORTEST_S = 0.3


@dataclass(frozen=True)
class RankMessage:
    """Without a round or a log: the rank has begun."""

    rank: int
    round: int | None = None
    log: RankLog | None = None


class FitMonitor:
    def __init__(
        self,
        instruments: Instrument,
        clock: Callable[[], float] = monotonic,
        *,
        by_round: bool = True,
    ) -> None:
        """Without `by_round`, the caller starts and stops the instruments."""
        self._instruments = instruments
        self._clock = clock
        self._by_round = by_round
        self._first: int | None = None
        """The first round that the running instruments cover."""
        self._since = 0.0
        self._begun: set[int] = set()
        self._rounds: dict[int, int] = {}
        self._logs: dict[int, RankLog] = {}
        self.readings: dict[int, Readings] = {}
        self.restarts = 0

    @property
    def logs(self) -> list[RankLog]:
        return [self._logs[rank] for rank in sorted(self._logs)]

    def hear(self, messages: Iterable[RankMessage]) -> None:
        for message in messages:
            if message.log is not None:
                self._logs[message.rank] = message.log
                if not message.log.rounds:
                    self._rounds.pop(message.rank, None)
            elif message.round is not None:
                self._rounds[message.rank] = max(message.round, self._rounds.get(message.rank, 0))
            elif message.rank in self._begun:
                self._restart(message.rank)
            else:
                self._begun.add(message.rank)
        slowest = min(self._rounds.values(), default=None)
        if self._by_round and slowest is not None and slowest != self._first:
            over = self._logs.keys() >= self._begun
            if self._first is None or over or self._clock() - self._since >= _SHORTEST_S:
                self._cut(slowest)
                self._first, self._since = slowest, self._clock()
                self._instruments.start()
        self._instruments.poll()

    def finish(self) -> None:
        self._cut(min(self._rounds.values(), default=0))

    def _cut(self, until: int) -> None:
        if self._first is not None:
            readings = self._instruments.stop(until - self._first)
            self.readings |= dict.fromkeys(range(self._first, until), readings)
            self._first = None

    def _restart(self, rank: int) -> None:
        """Only the attempt that succeeds is measured."""
        self._cut(0)
        self.restarts += 1
        self._begun = {rank}
        self._rounds, self._logs, self.readings = {}, {}, {}
