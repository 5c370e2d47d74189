"""What happened in a fit, over all its attempts. Pure: workers tell it, and it has the clock."""

import math
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pytest_raytrain.faults.plan import DELAYED, FATAL, Fault
from pytest_raytrain.process.clock import monotonic


class Worker(NamedTuple):
    group: str
    """The same for all ranks of one attempt."""
    rank: int


class DrawnBatch(NamedTuple):
    """A train batch, as the loop got it."""

    at: float
    in_pass: int
    rows: int
    ids: Sequence[Hashable] | None


class RankProgress(NamedTuple):
    """How far a rank had come in its attempt when it reported, or returned."""

    steps: int
    passes: int
    mid_pass: bool
    productive_s: float
    waited_s: float = 0.0


@dataclass
class RankAttempt:
    """One rank in one attempt."""

    began: float
    download_s: float = 0.0
    ready: float | None = None
    """When it first asked for a batch."""
    passes: int = 0
    exhausted: set[int] = field(default_factory=set)
    """The passes whose batches ran out."""
    draws: list[DrawnBatch] = field(default_factory=list)
    reports: list[RankProgress] = field(default_factory=list)
    last: RankProgress | None = None
    returned: float | None = None
    """When its last upload was done."""
    blocked_s: list[float] = field(default_factory=list)
    """In each `report` that had a checkpoint."""
    final_upload_s: float = 0.0

    @property
    def marks(self) -> list[RankProgress]:
        return [*self.reports, self.last] if self.last else self.reports

    def at_report(self, number: int) -> RankProgress:
        """Ray can accept a checkpoint without a preempted rank, which then counts to its end."""
        if number < len(self.reports):
            return self.reports[number]
        before = self.reports[-1] if self.reports else RankProgress(0, 0, False, 0.0)
        mid_pass = self.passes - 1 not in self.exhausted
        return before._replace(steps=len(self.draws), passes=self.passes, mid_pass=mid_pass)


class Saved(NamedTuple):
    """A checkpoint that Ray Train has accepted."""

    attempt: int
    report: int


@dataclass
class Attempt:
    tracks: dict[int, RankAttempt] = field(default_factory=dict)
    resumed: Saved | None = None
    reports: int = 0
    noticed: float | None = None
    """When Ray Train saw it fail, or decided to end it."""
    failure: str = ""
    fatal: "Firing | None" = None


@dataclass
class Firing:
    number: int
    """Of the fault."""
    attempt: int
    rank: int
    step: int
    at: float
    """If training goes on at first, when it is stopped."""
    until: float
    announced: float | None = None
    """Of such a fault: when notice was given, or the new node was started."""
    awaits_notice: bool = False
    failed_requests: int = 0


class Timeline:
    def __init__(
        self, faults: Sequence[Fault], clock: Callable[[], float] = monotonic, most_ranks: int = 0
    ) -> None:
        """`most_ranks` is what an elastic trainer may grow to."""
        self._most_ranks = most_ranks
        self.faults = list(faults)
        self.attempts: list[Attempt] = []
        self.firings: dict[int, Firing] = {}
        self.misfires: dict[int, str] = {}
        self.armed: list[int] = []
        """Faults whose step has come, and which wait for a task or a request to strike."""
        self.checkpoints: dict[str, Saved] = {}
        self.latest_checkpoint: str | None = None
        self._clock = clock
        self._groups: dict[str, int] = {}

    def began(self, who: Worker) -> None:
        if who.group not in self._groups:
            self._groups[who.group] = len(self.attempts)
            self.attempts.append(Attempt())
        self._attempt(who).tracks[who.rank] = RankAttempt(self._clock())

    def opened(self, who: Worker, path: str, download_s: float) -> None:
        """The last checkpoint that any rank opens before training is the one resumed from."""
        attempt = self._attempt(who)
        if self._track(who).ready is None:
            self._track(who).download_s += download_s
        if path in self.checkpoints and all(one.ready is None for one in attempt.tracks.values()):
            attempt.resumed = self.checkpoints[path]

    def ready(self, who: Worker) -> tuple[int, dict[int, Fault]]:
        """The step that this rank starts from, and the faults still to come."""
        self._track(who).ready = self._clock()
        to_come = {n: fault for n, fault in enumerate(self.faults) if not self._spent(n)}
        return self.steps_at(self._attempt(who).resumed, who.rank), to_come

    def began_pass(self, who: Worker) -> None:
        self._track(who).passes += 1

    def ran_out(self, who: Worker, in_pass: int) -> None:
        self._track(who).exhausted.add(in_pass)

    def drew(self, who: Worker, rows: int, ids: Sequence[Hashable] | None) -> None:
        attempt, track = self._attempt(who), self._track(who)
        track.draws.append(DrawnBatch(self._clock(), track.passes - 1, rows, ids))
        fatal = attempt.fatal
        if fatal and fatal.rank == who.rank and self.faults[fatal.number].kind == "raise_error":
            attempt.fatal = None  # The train function caught the error.

    def reported(self, who: Worker, mark: RankProgress) -> None:
        self._track(who).reports.append(mark)

    def was_blocked(self, who: Worker, seconds: float) -> None:
        self._track(who).blocked_s.append(seconds)

    def returned(self, who: Worker, mark: RankProgress, final_upload_s: float) -> None:
        track = self._track(who)
        track.last, track.returned, track.final_upload_s = mark, self._clock(), final_upload_s

    def accepted(self, path: str | None) -> None:
        """Ray Train has had the next report from every rank."""
        attempt = self.attempts[-1]
        if path is not None:
            self.checkpoints[path] = Saved(len(self.attempts) - 1, attempt.reports)
            self.latest_checkpoint = path
        attempt.reports += 1

    def awaits_reports(self, who: Worker, made: int) -> bool:
        attempt = self._attempt(who)
        return attempt.reports < made and not attempt.fatal and attempt.noticed is None

    def failed(self, failure: str) -> None:
        self.ending()
        if self.attempts and not self.attempts[-1].failure:
            self.attempts[-1].failure = failure

    def ending(self) -> None:
        """Ray Train is about to end the workers, whether or not one has failed."""
        if self.attempts and (attempt := self.attempts[-1]).noticed is None:
            attempt.noticed = self._clock()
            if fatal := attempt.fatal:
                # A train function may leave before a notice has run out.
                grows = self.faults[fatal.number].kind == "add_node"
                fatal.at = fatal.until = min(math.inf if grows else fatal.at, attempt.noticed)

    def claim(self, number: int, who: Worker) -> bool | None:
        """Whether this rank is to fire the fault now. None: not now, but ask again."""
        attempt, kind = self._attempt(who), self.faults[number].kind
        if self._spent(number):
            return False
        # A fault in an attempt that is already dying would be lost in the other's recovery.
        if attempt.fatal or attempt.noticed is not None:
            return None
        if kind == "add_node" and len(attempt.tracks) >= self._most_ranks:
            return None
        firing = self._fire(number, self._groups[who.group], who.rank)
        firing.awaits_notice = kind == "preempt"
        if kind in DELAYED:
            firing.announced = firing.at
        if kind in FATAL:
            attempt.fatal = firing
        return True

    def gave_notice(self, seconds: float) -> None:
        if fatal := self.attempts[-1].fatal:
            fatal.announced = now = self._clock()
            fatal.at = fatal.until = now + seconds
            fatal.awaits_notice = False

    def awaits_notice(self) -> bool:
        fatal = self.attempts[-1].fatal
        return bool(fatal and fatal.awaits_notice and fatal.number not in self.misfires)

    def arm(self, number: int) -> None:
        if not self._spent(number):
            self.armed.append(number)

    def next_armed(self, kinds: Collection[str]) -> int | None:
        return next((number for number in self.armed if self.faults[number].kind in kinds), None)

    def fire_armed(self, kinds: Collection[str]) -> bool:
        attempt = self.attempts[-1] if self.attempts else None
        number = self.next_armed(kinds)
        if number is None or not attempt or attempt.fatal or attempt.noticed is not None:
            return False
        self.armed.remove(number)
        self._fire(number, len(self.attempts) - 1, 0)
        return True

    def misfired(self, why: str) -> None:
        """The fault that was to end this attempt has failed itself."""
        if fatal := self.attempts[-1].fatal:
            self.misfires[fatal.number] = why

    def lasted(self, number: int, failed_requests: int = 0) -> None:
        firing = self.firings[number]
        firing.until, firing.failed_requests = self._clock(), failed_requests

    def steps_at(self, saved: Saved | None, rank: int) -> int:
        """The steps that this rank has behind it at a checkpoint."""
        steps = 0
        while saved is not None:
            attempt = self.attempts[saved.attempt]
            steps += attempt.tracks.get(rank, attempt.tracks[0]).at_report(saved.report).steps
            saved = attempt.resumed
        return steps

    def reached(self, attempt: Attempt, rank: int) -> int:
        drawn = len(attempt.tracks[rank].draws) if rank in attempt.tracks else 0
        return self.steps_at(attempt.resumed, rank) + drawn

    def kept(self) -> list[tuple[Attempt, dict[int, RankProgress]]]:
        """The history of the final model: each attempt in it, and where that was left off."""
        attempt = self.attempts[-1]
        parts = [(attempt, {rank: one.last for rank, one in attempt.tracks.items() if one.last})]
        while (saved := attempt.resumed) is not None:
            attempt = self.attempts[saved.attempt]
            marks = {rank: one.at_report(saved.report) for rank, one in attempt.tracks.items()}
            parts.append((attempt, marks))
        return parts[::-1]

    def _fire(self, number: int, attempt: int, rank: int) -> Firing:
        now, step = self._clock(), self.reached(self.attempts[attempt], rank)
        self.firings[number] = Firing(number, attempt, rank, step, now, now)
        return self.firings[number]

    def _spent(self, number: int) -> bool:
        return number in self.firings or number in self.armed

    def _attempt(self, who: Worker) -> Attempt:
        return self.attempts[self._groups[who.group]]

    def _track(self, who: Worker) -> RankAttempt:
        return self._attempt(who).tracks[who.rank]
