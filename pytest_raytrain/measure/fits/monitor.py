"""The driver's side of a measured fit runs the instruments in step with the slowest rank."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from pytest_raytrain.measure.instruments import Instrument, Readings
from pytest_raytrain.measure.ranks.rank_log import Evidence, RankLog, RankRound
from pytest_raytrain.measure.ranks.rank_meters import Numbering
from pytest_raytrain.process.clock import monotonic

# Rounds shorter than this share a reading: each one costs a walk over all processes.
_SHORTEST_S = 0.3
_FIRST_NUMBERING = (Evidence.NAMES, False)


@dataclass(frozen=True)
class RankMessage:
    """A message with neither a round nor a log says that the rank has begun."""

    rank: int
    round: int | None = None
    log: RankLog | None = None
    so_far: RankLog | None = None
    """These are the rounds that it has ended, while it goes on."""
    numbering: Numbering = _FIRST_NUMBERING
    actor: bytes = b""
    """A rank that begins sends its actor, pickled so that the channel need not import Ray Train."""
    group: str = ""
    """A rank that begins sends this id, which all ranks of one attempt share."""


class FitMonitor:
    def __init__(
        self,
        instruments: Instrument,
        clock: Callable[[], float] = monotonic,
        *,
        by_round: bool = True,
        on_begin: Callable[[], object] = lambda: None,
    ) -> None:
        """Without `by_round`, the caller starts and stops the instruments.

        `on_begin` is called once, when the first rank enters the train function.
        """
        self._on_begin = on_begin
        self._instruments = instruments
        self._clock = clock
        self._by_round = by_round
        self._first: int | None = None
        """The running instruments cover the rounds from this one on."""
        self._since = 0.0
        self._group = ""
        self._rounds: dict[int, int] = {}
        self._logs: dict[int, RankLog] = {}
        self._so_far: dict[int, RankLog] = {}
        self._readings: dict[int, Readings] = {}
        self._numbering = _FIRST_NUMBERING
        self.actors: dict[int, bytes] = {}
        """These are the actors of the ranks that have begun."""
        self._skipped = 0
        """Earlier numberings had this many rounds, from which the instruments count on."""
        self.restarts = 0

    @property
    def logs(self) -> list[RankLog]:
        """A rank that had no rounds has none if it was killed to end the fit."""
        ranks = self.actors if self.was_ended else self._logs
        blank = RankLog(RankRound("start", 0.0, 0.0))
        return [self._logs.get(rank, blank) for rank in sorted(ranks)]

    @property
    def logs_so_far(self) -> list[RankLog]:
        """Returns the logs of a running training, up to the last round that all ranks have."""
        logs = [log for _, log in sorted(self._so_far.items())]
        is_whole = self._so_far.keys() >= self._rounds.keys()
        if not (logs and is_whole and len({bool(log.growing) for log in logs}) == 1):
            return []
        count = min(len(log.rounds) for log in logs)
        return [_first_rounds(log, count) for log in logs]

    @property
    def readings(self) -> dict[int, Readings]:
        return {index - self._skipped: readings for index, readings in self._readings.items()}

    @property
    def has_rounds(self) -> bool:
        return bool(self._rounds)

    @property
    def was_ended(self) -> bool:
        """Returns whether we ended the training, and have the log of each rank that had rounds."""
        ended = any(log.ended_early for log in self._logs.values())
        return ended and self._logs.keys() >= self._rounds.keys()

    def hear(self, messages: Iterable[RankMessage]) -> None:
        for message in messages:
            if message.log is not None:
                self._logs[message.rank] = message.log
                if not message.log.rounds:
                    self._rounds.pop(message.rank, None)
            elif message.so_far is not None:
                self._so_far[message.rank] = message.so_far
            elif message.round is not None:
                self._round_began(message.rank, message.round, message.numbering)
            else:
                if not self.actors:
                    self._on_begin()
                # After a resize, a rank that is new may be the first to begin.
                if message.rank in self.actors or (self.actors and message.group != self._group):
                    self._restart()
                self._group = message.group
                self.actors[message.rank] = message.actor
        slowest = min(self._rounds.values(), default=None)
        if self._by_round and slowest is not None and slowest != self._first:
            is_over = self._logs.keys() >= self.actors.keys()
            if self._first is None or is_over or self._clock() - self._since >= _SHORTEST_S:
                self._cut(slowest)
                self._first, self._since = slowest, self._clock()
                self._instruments.start()
        self._instruments.poll()

    def finish(self) -> None:
        self._cut(min(self._rounds.values(), default=0))

    def _cut(self, until: int) -> None:
        if self._first is not None:
            readings = self._instruments.stop(until - self._first)
            self._readings |= dict.fromkeys(range(self._first, until), readings)
            self._first = None

    def _round_began(self, rank: int, index: int, numbering: Numbering) -> None:
        if numbering > self._numbering:
            self._numbering, self._rounds = numbering, {}
            if self._first:
                self._skipped = self._first + 1 - index
        if numbering == self._numbering:
            self._rounds[rank] = max(index + self._skipped, self._rounds.get(rank, 0))

    def _restart(self) -> None:
        """Only the attempt that succeeds is measured."""
        self._cut(0)
        self.restarts += 1
        self._numbering, self._skipped = _FIRST_NUMBERING, 0
        self.actors, self._rounds, self._logs, self._readings = {}, {}, {}, {}
        self._so_far = {}


def _first_rounds(log: RankLog, count: int) -> RankLog:
    returned = log.rounds[count].start if log.rounds[count:] else log.returned
    growing = min(log.growing, count)
    return replace(log, rounds=log.rounds[:count], returned=returned, growing=growing)
