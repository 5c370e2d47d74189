"""A side's end of the socket. It labels each round with its pair, and tells the controller."""

import contextlib
import math
import os
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Client
from typing import NoReturn

from pytest_raytrain.compare import protocol
from pytest_raytrain.compare.protocol import Finish, Ready, Rounds, Turn
from pytest_raytrain.measure.instruments import Readings
from pytest_raytrain.measure.measured_test import Plan
from pytest_raytrain.model.measurement import (
    BENCHMARK,
    CALL,
    CONTINUOUS,
    FIT,
    UNDER_FAULTS,
    Measurement,
    Round,
    Run,
)
from pytest_raytrain.model.result import Conditions
from pytest_raytrain.process.clock import monotonic
from pytest_raytrain.process.cuda import torch_cuda
from pytest_raytrain.text import map_strings

_SIGNAL_S = 5


class Partner:
    def __init__(self, address: str) -> None:
        self._connection = Client(address, "AF_UNIX")
        self.at_home: Callable[[str], str] = str
        """Turns a path into this side's tree into the working tree's."""
        self.expected_kind: str | None = None
        self.whole_turns = False
        self._waited_s, self._waiting_since = 0.0, math.inf
        self._kind, self._count, self._since = "", 0, 0.0
        self._turn = Turn(pair=None, sliced=False, begins=False)
        self._finish: Finish | None = None
        self._fitted: list[Round] = []

    def close(self) -> None:
        self._connection.close()

    def send(self, message: protocol.Message) -> None:
        try:
            self._connection.send_bytes(message.model_dump_json().encode())
        except OSError:
            self._give_up()

    def receive(self) -> protocol.Call:
        self._waiting_since = monotonic()
        try:
            return protocol.CALLS.validate_json(self._connection.recv_bytes())
        except (EOFError, OSError):
            self._give_up()
        finally:
            waited_s = self._waited_s + monotonic() - self._waiting_since
            self._waited_s, self._waiting_since = waited_s, math.inf

    def own_time(self) -> float:
        """A clock that stands still during the other side's turns, also without a suspension."""
        return min(monotonic(), self._waiting_since) - self._waited_s

    def in_turns(self, plan: Plan, conditions: Conditions, kind: str, *, repeats: bool) -> Plan:
        """Returns the plan by which the controller says when to begin, to stop and to profile."""
        repeats = repeats or kind == UNDER_FAULTS
        in_whole_runs = self.whole_turns and not repeats and kind != BENCHMARK
        holds_gpu = _holds_gpu() or conditions.accelerator == "real"
        ready = Ready(
            conditions=conditions, kind=kind, repeats=repeats or in_whole_runs, holds_gpu=holds_gpu
        )
        return replace(
            plan,
            harness=replace(plan.harness, rounds_ended=self.rounds_ended),
            begin=partial(self._join, ready),
            enough=self.enough,
            in_whole_runs=in_whole_runs,
            wants_profile=self.wants_profile,
        )

    def _join(self, ready: Ready) -> bool:
        """Waits for the first turn, and returns whether there is one."""
        self._kind, self._count, self._finish = CALL if ready.repeats else ready.kind, 0, None
        self.send(ready)
        self._wait()
        return self._finish is None

    def rounds_ended(self, count: int, readings: Readings) -> Readings:
        while not self._finish and self._connection.poll():
            self._take_call()
        pair = None if self._finish else self._turn.pair
        if self._kind in CONTINUOUS and not (self._count or self._finish):
            self.send(Rounds(state="running", count=0))  # Its warm-up is over.
        if self._kind == FIT and count > 0:
            since, self._since = self._since, monotonic()
            round_ = Round(rows=count, seconds=self._since - since, machine=readings.machine)
            if self._count:  # The first round warms up.
                self._fitted.append(round_.but(pair=pair, sliced=self._turn.sliced))
            self._count += count
            fitting = Measurement(runs=[Run(rounds=self._fitted)]) if self._fitted else None
            self.send(Rounds(state="running", count=self._count, fitting=fitting))
        return replace(readings, pair=pair, sliced=self._turn.sliced)

    def enough(self, now: Measurement) -> bool:
        self._count += 1
        if self._finish is None:
            self.send(
                Rounds(
                    state="running" if self._kind in CONTINUOUS else "waiting",
                    count=self._count,
                    measurement=now.but(work=map_strings(now.work, self.at_home)),
                    holds_gpu=_holds_gpu(),
                )
            )
            if self._kind not in CONTINUOUS:
                self._wait()
        return self._finish is not None

    def wants_profile(self) -> bool:
        if self._finish is None:  # The work ran out before the comparison had enough.
            self.send(Rounds(state="exhausted", count=self._count))
        while self._finish is None:
            self._take_call()
        return self._finish.profile

    def _wait(self) -> None:
        """Until the next round or run is to begin, or the test is to finish."""
        while self._finish is None and not self._take_call():
            pass
        if self._finish is None:
            _move_to_core(self._turn.pair or 0)
        if self._kind == FIT:
            self._count, self._since, self._fitted = 0, monotonic(), []

    def _take_call(self) -> bool:
        """Returns whether it was a turn that begins a round or a run."""
        call = self.receive()
        if isinstance(call, Finish):
            self._finish = call
            return False
        assert isinstance(call, Turn)
        self._turn = call
        return call.begins

    def _give_up(self) -> NoReturn:
        # Our supervisor is about to interrupt us, and must not meet a teardown under way.
        time.sleep(_SIGNAL_S)
        raise KeyboardInterrupt("The comparison has ended") from None


def _move_to_core(pair: int) -> None:
    """Virtual cores differ in speed for seconds at a time, so both sides begin a pair on one.

    The thread is free to leave it, and a lone one does not.
    """
    allowed = sorted(os.sched_getaffinity(0))
    with contextlib.suppress(OSError):
        os.sched_setaffinity(0, [allowed[pair % len(allowed)]])
        os.sched_setaffinity(0, allowed)


def _holds_gpu() -> bool:
    return torch_cuda() is not None
