"""The driver's side of a measured fit: reads the machine, in step with the slowest rank."""

import time
from collections.abc import Callable, Iterable

from pytest_raytrain.measure.fit_rounds import Seen
from pytest_raytrain.measure.laps import RankLog
from pytest_raytrain.measure.probe import Probe
from pytest_raytrain.measure.usage import Usage
from pytest_raytrain.train.worker import Progress

# Rounds shorter than this share a reading: each one costs a walk over all processes.
_SHORTEST_S = 0.3


class Follower:
    def __init__(
        self, probe: Probe, usage: Usage, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._probe = probe
        self._usage = usage
        self._clock = clock
        self._first: int | None = None
        """The first round that the running probe covers."""
        self._since = 0.0
        self._peak: float | None = None
        self._begun: set[int] = set()
        self._rounds: dict[int, int] = {}
        self.logs: dict[int, RankLog] = {}
        self.seen: dict[int, Seen] = {}
        self.restarts = 0

    def hear(self, messages: Iterable[Progress], object_store_bytes: float | None) -> None:
        for message in messages:
            if message.log is not None:
                self.logs[message.rank] = message.log
                if not message.log.rounds:
                    self._rounds.pop(message.rank, None)
            elif message.round is not None:
                self._rounds[message.rank] = max(message.round, self._rounds.get(message.rank, 0))
            elif message.rank in self._begun:
                self._restart(message.rank)
            else:
                self._begun.add(message.rank)
        if object_store_bytes is not None:
            self._peak = max(self._peak or 0.0, object_store_bytes)
        slowest = min(self._rounds.values(), default=None)
        if slowest is None or slowest == self._first:
            return
        over = self.logs.keys() >= self._begun
        if self._first is None or over or self._clock() - self._since >= _SHORTEST_S:
            self._cut(slowest)
            self._first, self._since, self._peak = slowest, self._clock(), object_store_bytes
            self._probe.start()
            self._usage.start()

    def finish(self) -> None:
        self._cut(min(self._rounds.values(), default=0))

    def _cut(self, until: int) -> None:
        if self._first is not None:
            peak = {} if self._peak is None else {"peak_object_store_bytes": self._peak}
            seen = Seen(self._probe.stop(), self._usage.stop(until - self._first) | peak)
            self.seen |= dict.fromkeys(range(self._first, until), seen)
            self._first = None

    def _restart(self, rank: int) -> None:
        """Only the attempt that succeeds is measured."""
        self._cut(0)
        self.restarts += 1
        self._begun = {rank}
        self._rounds, self.logs, self.seen = {}, {}, {}
