"""One live side as the controller follows it and calls it. Every wait for it has a deadline."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from pytest_raytrain.compare.protocol import (
    Call,
    Collected,
    Died,
    Done,
    Finish,
    Message,
    Ready,
    Rounds,
    Turn,
)
from pytest_raytrain.compare.side_process import Launcher, Mode
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.gate.stopping import enough_for_a_turn
from pytest_raytrain.model.findings import Conflict
from pytest_raytrain.model.measurement import Measurement
from pytest_raytrain.process.clock import monotonic
from pytest_raytrain.report import comparing

# --raytrain-timeout is for a round, and may be shorter than a start.
_LEAST_WAIT_S = 120
# Before its first message a side takes a warm-up and a round, each with a setup of its own.
_TIMEOUTS_PER_MESSAGE = 4
_POLL_S = 0.02


class Side:
    def __init__(
        self, launcher: Launcher, tests: Sequence[str], mode: Mode, cleanup: ExitStack
    ) -> None:
        self.name, self.is_ours, self.advice = launcher.name, launcher.is_ours, launcher.advice
        self.process = launcher.start(tests, mode, cleanup)
        self.collected = Collected(tests=[], timeout_s=launcher.invocation.timeout_s)
        self.last: Message | None = None
        """This is its latest message since the last call."""
        self.measurement: Measurement | None = None
        """These are the present test's rounds so far."""
        self.holds_gpu = False
        self._is_alone, self._silent_s = mode.alone, 0.0

    @property
    def ready(self) -> Ready | None:
        return self.last if isinstance(self.last, Ready) else None

    @property
    def rounds(self) -> Rounds | None:
        return self.last if isinstance(self.last, Rounds) else None

    @property
    def death(self) -> Died | None:
        return self.last if isinstance(self.last, Died) else None

    @property
    def is_running(self) -> bool:
        """Whether its work goes on without a further call."""
        return self.last is None or bool(self.rounds and self.rounds.state == "running")

    @property
    def can_measure(self) -> bool:
        return not (self.is_between_tests() or (self.rounds and self.rounds.state == "exhausted"))

    @property
    def setup_limit_s(self) -> float:
        return max(self.collected.timeout_s, _LEAST_WAIT_S)

    def has_answered(self) -> bool:
        return self.last is not None

    def is_between_tests(self) -> bool:
        return isinstance(self.last, Collected | Done | Died)

    def call(self, call: Call) -> None:
        self.process.send(call)
        self.last = None

    def take_run(self, pair: int | None) -> None:
        """Has a ready side take as many rounds as the test would by itself, all in one turn."""
        if not (ready := self.ready):
            return
        rules = ready.conditions.rules
        assert rules
        with self.process.running():
            while self.can_measure:
                so_far = self.measurement
                if so_far and enough_for_a_turn(so_far, rules, repeats=ready.repeats):
                    break
                self.call(Turn(pair=pair, begins=not self.is_running))
                self.listen(self.has_answered)

    def finish(self, *, profile: bool = False) -> None:
        if not self.is_between_tests():
            self.call(Finish(profile=profile))
            self.run_until(self.is_between_tests)
        if isinstance(self.last, Done) and self.last.strays:
            raise RaytrainError(comparing.strays(self.name, self.last.strays))

    def run_until(self, is_done: Callable[[], bool], limit_s: float | None = None) -> None:
        with self.process.running():
            self.listen(is_done, limit_s=limit_s)

    def listen(
        self, is_done: Callable[[], bool], seconds: float = math.inf, limit_s: float | None = None
    ) -> None:
        """Takes its messages for so many seconds at most. It may be silent for `limit_s` in all."""
        limit_s = limit_s or _TIMEOUTS_PER_MESSAGE * self.collected.timeout_s + _LEAST_WAIT_S
        end = monotonic() + seconds
        while not is_done() and not self.death and (began := monotonic()) < end:
            if message := self.process.receive(min(end - began, limit_s - self._silent_s)):
                self._hear(message)
                continue
            self._silent_s += monotonic() - began
            if self._silent_s >= limit_s:
                reason = comparing.stuck(self.name, limit_s)
                if not self._is_alone:  # It may be waiting for something that the other side holds.
                    raise Conflict("stuck", self.name, reason)
                self.last = Died(status=None, log=reason)

    def _hear(self, message: Message) -> None:
        self.last, self._silent_s = message, 0.0
        if isinstance(message, Collected):
            self.collected = message
        elif isinstance(message, Rounds):
            self.measurement = message.measurement or self.measurement
            self.holds_gpu |= message.holds_gpu
        else:
            self.measurement = None
            self.holds_gpu = isinstance(message, Ready) and message.holds_gpu


def finish_together(sides: Sequence[Side]) -> None:
    """Tears down each side's test, at the same time as the other's."""
    with ExitStack() as all_running:
        running = {side: all_running.enter_context(ExitStack()) for side in sides}
        for side, stack in running.items():
            side.call(Finish())
            stack.enter_context(side.process.running(beside_another=True))
        while running:
            for side in list(running):
                side.listen(side.is_between_tests, _POLL_S)
                if side.is_between_tests():
                    running.pop(side).close()
