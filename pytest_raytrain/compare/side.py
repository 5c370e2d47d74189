"""One side as the controller follows it. Every wait for it has a deadline."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from pytest_raytrain.compare.protocol import Call, Collected, Died, Done, Message, Ready, Rounds
from pytest_raytrain.model.findings import Apart
from pytest_raytrain.model.measurement import Measurement
from pytest_raytrain.process.clock import monotonic

OTHER, OURS = 0, 1
# --raytrain-timeout is for a round, and may be shorter than a start.
_LEAST_WAIT_S = 120
# Before its first message a side takes a warm-up and a round, each with a setup of its own.
_DEADLINES_A_MESSAGE = 4
_GLANCE_S = 0.02


class NotTogetherError(Exception):
    def __init__(self, apart: Apart) -> None:
        super().__init__(apart)
        self.apart = apart


class Channel(Protocol):
    """A side's processes, and the socket to them."""

    @property
    def processes(self) -> int: ...

    @property
    def suspends(self) -> bool: ...

    @property
    def has_own_files(self) -> bool:
        """Whether the two sides are kept from writing the same ones."""

    @property
    def runs_by_itself(self) -> bool:
        """Whether the other side must wait for it even while nothing is measured."""

    def send(self, call: Call) -> None: ...

    def receive(self, seconds: float) -> Message | None:
        """None if nothing came in that time."""

    def running(self, *, beside_another: bool = False) -> AbstractContextManager[None]:
        """While another side is alive, its processes are suspended outside this block."""

    def uncompared(self) -> dict[str, str]:
        """Returns the files of which it has used today's version so far, each with the reason."""

    def dismiss(self) -> None:
        """Tells its processes to end, and does not wait for that."""

    def gpu_fullness(self) -> float:
        """The share of the memory that is in use on the fullest of its GPUs."""

    def outside_peer(self) -> str | None:
        """Something that it is connected to, and that is not suspended with it."""


@dataclass(frozen=True)
class Mode:
    alone: bool = False
    confined: bool = False
    """Whether it has a temporary folder of its own, and the other side may write only there."""
    writable: Sequence[str] = ()
    """Where else the other side may then write."""
    watch_writes: bool = False


class Starter(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def timeout_s(self) -> float: ...

    def start(self, tests: Sequence[str], mode: Mode) -> AbstractContextManager[Channel]: ...


class Side:
    def __init__(self, name: str, channel: Channel, timeout_s: float) -> None:
        self.name, self.channel = name, channel
        self.last: Message | None = None
        self.collected = Collected(tests=[], timeout_s=timeout_s)
        self.measurement: Measurement | None = None
        """Of the present test, so far."""
        self.holds_gpu = False
        """Whether the present test has used one so far."""
        self._silent_s = 0.0

    @property
    def in_test(self) -> bool:
        return not isinstance(self.last, Collected | Done | Died)

    @property
    def rounds(self) -> Rounds | None:
        """Its last message, if that told of rounds."""
        return self.last if isinstance(self.last, Rounds) else None

    @property
    def setup_limit_s(self) -> float:
        return max(self.collected.timeout_s, _LEAST_WAIT_S)

    def call(self, call: Call) -> None:
        self.channel.send(call)
        self.last = None

    def run_until(self, done: Callable[[], bool], limit_s: float | None = None) -> None:
        with self.channel.running():
            self.listen(done, limit_s=limit_s)

    def listen(
        self, done: Callable[[], bool], seconds: float = math.inf, limit_s: float | None = None
    ) -> None:
        """Hears it for so many seconds, or until `done`. It may be silent for `limit_s` in all."""
        limit_s = limit_s or _DEADLINES_A_MESSAGE * self.collected.timeout_s + _LEAST_WAIT_S
        end = monotonic() + seconds
        while not done() and not isinstance(self.last, Died) and (began := monotonic()) < end:
            if message := self.channel.receive(min(end - began, limit_s - self._silent_s)):
                self._hear(message)
                continue
            self._silent_s += monotonic() - began
            if self._silent_s >= limit_s:
                raise NotTogetherError(Apart("stuck", self.name, f"{limit_s:.0f}"))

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


def run_together(
    sides: Sequence[Side], is_done: Callable[[Side], bool], limit_s: float | None = None
) -> None:
    """Each runs until it is done or has died, beside the others if it may."""
    if len(sides) == 1 or any(side.channel.runs_by_itself for side in sides):
        for side in sides:
            side.run_until(partial(is_done, side), limit_s)
        return
    with ExitStack() as all_running:
        running = {side: all_running.enter_context(ExitStack()) for side in sides}
        for side, stack in running.items():
            stack.enter_context(side.channel.running(beside_another=True))
        while running:
            for side in list(running):
                side.listen(partial(is_done, side), _GLANCE_S, limit_s)
                if is_done(side) or isinstance(side.last, Died):
                    running.pop(side).close()
