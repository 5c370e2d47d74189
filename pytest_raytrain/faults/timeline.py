"""The record of a fit under faults, over all its attempts.

It lives in the channel's actor. Workers and Ray Train's controller call its methods as things
happen, and it stamps them with its own clock, so that no two nodes' clocks are ever compared.
"""

from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pytest_raytrain.faults.plan import FATAL, Fault
from pytest_raytrain.process.clock import monotonic


class Worker(NamedTuple):
    group: str
    """All ranks of one attempt have the same group."""
    rank: int


class Draw(NamedTuple):
    """A train batch that a rank's loop received."""

    at: float
    in_pass: int
    rows: int
    ids: Sequence[Hashable] | None


class RankProgress(NamedTuple):
    """How far a rank had come in its attempt when it reported or returned."""

    steps: int = 0
    passes: int = 0
    mid_pass: bool = False
    productive_s: float = 0.0
    waited_s: float = 0.0


@dataclass
class Track:
    """What one rank did in one attempt."""

    began_at: float
    first_asked_at: float | None = None
    returned_at: float | None = None
    """A rank has returned only once its last upload is done."""
    passes: int = 0
    exhausted_passes: set[int] = field(default_factory=set)
    draws: list[Draw] = field(default_factory=list)
    reports: list[RankProgress] = field(default_factory=list)
    at_return: RankProgress | None = None
    download_s: float = 0.0
    blocked_in_report_s: list[float] = field(default_factory=list)
    final_upload_s: float = 0.0

    def at_report(self, number: int) -> RankProgress:
        if number < len(self.reports):
            return self.reports[number]
        # Ray can accept a checkpoint without a preempted rank, which then counts to its end.
        latest = self.reports[-1] if self.reports else RankProgress()
        mid_pass = self.passes - 1 not in self.exhausted_passes
        return latest._replace(steps=len(self.draws), passes=self.passes, mid_pass=mid_pass)


class Saved(NamedTuple):
    """The report that brought a checkpoint which Ray Train has accepted."""

    attempt: int
    report: int


@dataclass(kw_only=True)
class Firing:
    """A fault that has fired."""

    fault: Fault
    attempt: int
    rank: int
    step: int
    at: float
    """A delayed fault takes effect only when training is stopped, so this is that moment."""
    until: float
    announced_at: float | None = None
    """A delayed fault is announced when notice is given or the new node is started."""
    misfire: str | None = None
    """If the fault could not be carried out, this is the error."""
    failed_requests: int = 0


@dataclass
class Attempt:
    """One run of the train function on all ranks."""

    tracks: dict[int, Track] = field(default_factory=dict)
    resumed_from: Saved | None = None
    accepted_reports: int = 0
    stopped_at: float | None = None
    """This is when Ray Train saw the attempt fail, or decided to end it."""
    failure: str = ""
    fatal: Firing | None = None

    @property
    def is_ending(self) -> bool:
        return self.fatal is not None or self.stopped_at is not None


class Timeline:
    def __init__(
        self, faults: Sequence[Fault], clock: Callable[[], float] = monotonic, most_ranks: int = 0
    ) -> None:
        """`most_ranks` is the size to which an elastic trainer may grow."""
        self._most_ranks = most_ranks
        self.faults = list(faults)
        self.attempts: list[Attempt] = []
        self.firings: dict[int, Firing] = {}
        """A fault's number, here and elsewhere, is its index in `faults`."""
        self.armed: list[int] = []
        """These faults' step has come, and they wait for a task or a request to strike."""
        self.checkpoints: dict[str, Saved] = {}
        self.latest_checkpoint: str | None = None
        self._clock = clock
        self._attempt_of_group: dict[str, int] = {}

    @property
    def tracks(self) -> list[Track]:
        return [track for attempt in self.attempts for track in attempt.tracks.values()]

    def began(self, worker: Worker) -> None:
        if worker.group not in self._attempt_of_group:
            self._attempt_of_group[worker.group] = len(self.attempts)
            self.attempts.append(Attempt())
        self._attempt(worker).tracks[worker.rank] = Track(began_at=self._clock())

    def opened(self, worker: Worker, path: str, download_s: float) -> None:
        """An attempt resumes from the last checkpoint that any rank opens before training."""
        attempt = self._attempt(worker)
        if self._track(worker).first_asked_at is None:
            self._track(worker).download_s += download_s
        is_training = any(track.first_asked_at is not None for track in attempt.tracks.values())
        if path in self.checkpoints and not is_training:
            attempt.resumed_from = self.checkpoints[path]

    def first_asked(self, worker: Worker) -> tuple[int, dict[int, Fault]]:
        """Returns the step that this rank starts from, and the faults still to come."""
        self._track(worker).first_asked_at = self._clock()
        to_come = {n: fault for n, fault in enumerate(self.faults) if not self._is_spent(n)}
        return self.steps_at(self._attempt(worker).resumed_from, worker.rank), to_come

    def began_pass(self, worker: Worker) -> None:
        self._track(worker).passes += 1

    def ran_out(self, worker: Worker, in_pass: int) -> None:
        self._track(worker).exhausted_passes.add(in_pass)

    def drew(self, worker: Worker, rows: int, ids: Sequence[Hashable] | None) -> None:
        attempt, track = self._attempt(worker), self._track(worker)
        track.draws.append(Draw(at=self._clock(), in_pass=track.passes - 1, rows=rows, ids=ids))
        fatal = attempt.fatal
        if fatal and fatal.rank == worker.rank and fatal.fault.kind == "raise_error":
            attempt.fatal = None  # The train function caught the error.

    def reported(self, worker: Worker, progress: RankProgress) -> None:
        self._track(worker).reports.append(progress)

    def was_blocked(self, worker: Worker, seconds: float) -> None:
        self._track(worker).blocked_in_report_s.append(seconds)

    def returned(self, worker: Worker, progress: RankProgress, final_upload_s: float) -> None:
        track = self._track(worker)
        track.at_return, track.returned_at = progress, self._clock()
        track.final_upload_s = final_upload_s

    def accepted(self, path: str | None) -> None:
        """Notes that Ray Train has had the next report from every rank."""
        attempt = self.attempts[-1]
        if path is not None:
            self.checkpoints[path] = Saved(len(self.attempts) - 1, attempt.accepted_reports)
            self.latest_checkpoint = path
        attempt.accepted_reports += 1

    def awaits_reports(self, worker: Worker, reports_made: int) -> bool:
        attempt = self._attempt(worker)
        return attempt.accepted_reports < reports_made and not attempt.is_ending

    def failed(self, failure: str) -> None:
        self.stopping()
        if self.attempts and not self.attempts[-1].failure:
            self.attempts[-1].failure = failure

    def stopping(self) -> None:
        """Notes that Ray Train is about to end the workers, whether or not one has failed."""
        if not self.attempts or self.attempts[-1].stopped_at is not None:
            return
        now = self.attempts[-1].stopped_at = self._clock()
        if fatal := self.attempts[-1].fatal:
            # A train function may leave before a notice has run out.
            fatal.at = fatal.until = now if fatal.fault.kind == "add_node" else min(fatal.at, now)

    def claim(self, number: int, worker: Worker) -> bool | None:
        """Returns whether this rank is to fire the fault, or None if it must ask again later."""
        attempt, kind = self._attempt(worker), self.faults[number].kind
        if self._is_spent(number):
            return False
        # A fault in an attempt that is already ending would be lost in the other's recovery.
        if attempt.is_ending or (kind == "add_node" and len(attempt.tracks) >= self._most_ranks):
            return None
        firing = self._fire(number, attempt=self._attempt_of_group[worker.group], rank=worker.rank)
        if kind == "add_node":
            firing.announced_at = firing.at
        if kind in FATAL:
            attempt.fatal = firing
        return True

    def gave_notice(self, seconds: float) -> None:
        if fatal := self.attempts[-1].fatal:
            fatal.announced_at = now = self._clock()
            fatal.at = fatal.until = now + seconds

    def awaits_notice(self) -> bool:
        fatal = self.attempts[-1].fatal
        return fatal is not None and fatal.announced_at is None and fatal.misfire is None

    def arm(self, number: int) -> None:
        if not self._is_spent(number):
            self.armed.append(number)

    def next_armed(self, kinds: Collection[str]) -> int | None:
        return next((number for number in self.armed if self.faults[number].kind in kinds), None)

    def fire_armed(self, kinds: Collection[str]) -> bool:
        """Returns whether an armed fault of one of these kinds is to strike now."""
        number = self.next_armed(kinds)
        if number is None or self.attempts[-1].is_ending:
            return False
        self.armed.remove(number)
        self._fire(number, attempt=len(self.attempts) - 1, rank=0)
        return True

    def misfired(self, why: str) -> None:
        """Notes that the fault which was to end this attempt has itself failed."""
        if fatal := self.attempts[-1].fatal:
            fatal.misfire = why

    def lasted(self, number: int, failed_requests: int = 0) -> None:
        """Notes that a fault has lasted until now."""
        firing = self.firings[number]
        firing.until, firing.failed_requests = self._clock(), failed_requests

    def steps_at(self, saved: Saved | None, rank: int) -> int:
        """Returns the steps that this rank had behind it at a checkpoint."""
        steps = 0
        while saved is not None:
            attempt = self.attempts[saved.attempt]
            steps += attempt.tracks.get(rank, attempt.tracks[0]).at_report(saved.report).steps
            saved = attempt.resumed_from
        return steps

    def step_reached(self, attempt: Attempt, rank: int) -> int:
        drawn = len(attempt.tracks[rank].draws) if rank in attempt.tracks else 0
        return self.steps_at(attempt.resumed_from, rank) + drawn

    def kept(self) -> list[tuple[Attempt, dict[int, RankProgress]]]:
        """Returns the attempts that the final model descends from, and how much it kept of each."""
        attempt = self.attempts[-1]
        ends = {rank: track.at_return for rank, track in attempt.tracks.items() if track.at_return}
        parts = [(attempt, ends)]
        while (saved := attempt.resumed_from) is not None:
            attempt = self.attempts[saved.attempt]
            ends = {rank: track.at_report(saved.report) for rank, track in attempt.tracks.items()}
            parts.append((attempt, ends))
        return parts[::-1]

    def _fire(self, number: int, *, attempt: int, rank: int) -> Firing:
        now, step = self._clock(), self.step_reached(self.attempts[attempt], rank)
        self.firings[number] = Firing(
            fault=self.faults[number], attempt=attempt, rank=rank, step=step, at=now, until=now
        )
        return self.firings[number]

    def _is_spent(self, number: int) -> bool:
        return number in self.firings or number in self.armed

    def _attempt(self, worker: Worker) -> Attempt:
        return self.attempts[self._attempt_of_group[worker.group]]

    def _track(self, worker: Worker) -> Track:
        return self._attempt(worker).tracks[worker.rank]
