"""A side's end of the socket. It labels each round with its pair, and tells the controller."""

import contextlib
import math
import os
import time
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
        self.connection = Client(address, "AF_UNIX")
        self.expected_kind: str | None = None
        self._waited_s, self._waiting_since = 0.0, math.inf
        self._kind, self._round_count, self._round_began = "", 0, 0.0
        self._turn = Turn(pair=None, begins=False)
        self._finish: Finish | None = None
        self._rounds_of_fit: list[Round] = []
        self.send(protocol.Hello())
        launch = self.receive()
        assert isinstance(launch, protocol.Launch)
        self.launch = launch

    def send(self, message: protocol.Message) -> None:
        try:
            self.connection.send_bytes(message.model_dump_json().encode())
        except OSError:
            _give_up()

    def receive(self) -> protocol.Call:
        self._waiting_since = monotonic()
        try:
            return protocol.CALLS.validate_json(self.connection.recv_bytes())
        except (EOFError, OSError):
            _give_up()
        finally:
            waited_s = self._waited_s + monotonic() - self._waiting_since
            self._waited_s, self._waiting_since = waited_s, math.inf

    def own_time(self) -> float:
        """Reads a clock that stands still during the other side's turns, suspended or not."""
        return min(monotonic(), self._waiting_since) - self._waited_s

    def in_working_tree(self, text: str) -> str:
        """Turns each path into this side's copy, as in a test's id, into the working tree's."""
        copy, working_tree = self.launch.tree, self.launch.checkouts[0]
        # pytest escapes what is not ASCII in an id.
        escaped = [path.encode("unicode_escape").decode() for path in (copy, working_tree)]
        return text.replace(copy, working_tree).replace(escaped[0], escaped[1])

    def in_turns(self, plan: Plan, conditions: Conditions, kind: str, *, repeats: bool) -> Plan:
        """Returns the plan by which the controller says when to begin, to stop and to profile."""
        repeats = repeats or kind == UNDER_FAULTS
        in_whole_runs = self.launch.whole_turns and not repeats and kind != BENCHMARK
        in_whole_runs &= not plan.harness.once
        holds_gpu = torch_cuda() is not None or conditions.accelerator == "real"
        ready = Ready(
            conditions=conditions, kind=kind, repeats=repeats or in_whole_runs, holds_gpu=holds_gpu
        )
        # A side does not know the other's counts, so only a second pass is sure to be like those.
        harness = replace(
            plan.harness, rounds_ended=self._rounds_ended, counts_again=lambda _: True
        )
        return replace(
            plan,
            harness=harness,
            begin=partial(self._begin, ready),
            enough=self._enough,
            in_whole_runs=in_whole_runs,
            wants_profile=self._wants_profile,
        )

    def _begin(self, ready: Ready) -> bool:
        """Waits for the first turn, and returns whether there is one."""
        self._kind = CALL if ready.repeats else ready.kind
        self._round_count, self._finish = 0, None
        self.send(ready)
        self._wait_for_turn()
        return self._finish is None

    def _rounds_ended(self, count: int, readings: Readings) -> Readings:
        while not self._finish and self.connection.poll():
            self._take_call()
        pair, sliced = None if self._finish else self._turn.pair, self._turn.sliced
        if self._kind in CONTINUOUS and not (self._round_count or self._finish):
            self.send(Rounds(state="running", count=0))  # Its warm-up is over.
        if self._kind == FIT and count > 0:
            began, self._round_began = self._round_began, monotonic()
            round_ = Round(rows=count, seconds=self._round_began - began, machine=readings.machine)
            fitting = None
            if self._round_count:  # The first round warms up.
                self._rounds_of_fit.append(round_.but(pair=pair, sliced=sliced))
                fitting = Measurement(runs=[Run(rounds=self._rounds_of_fit)])
            self._round_count += count
            self.send(Rounds(state="running", count=self._round_count, fitting=fitting))
        return replace(readings, pair=pair, sliced=sliced)

    def _enough(self, now: Measurement) -> bool:
        self._round_count += 1
        if self._finish is None:
            self.send(
                Rounds(
                    state="running" if self._kind in CONTINUOUS else "waiting",
                    count=self._round_count,
                    measurement=now.but(work=map_strings(now.work, self.in_working_tree)),
                    holds_gpu=torch_cuda() is not None,
                )
            )
            if self._kind not in CONTINUOUS:
                self._wait_for_turn()
        return self._finish is not None

    def _wants_profile(self) -> bool:
        if self._finish is None:  # The work ran out before the comparison had enough.
            self.send(Rounds(state="exhausted", count=self._round_count))
        while self._finish is None:
            self._take_call()
        return self._finish.profile

    def _wait_for_turn(self) -> None:
        """Returns once the next round or run is to begin, or the test is to finish."""
        while self._finish is None:
            self._take_call()
            if self._finish is None and self._turn.begins:
                _move_to_core(self._turn.pair or 0)
                break
        if self._kind == FIT:
            self._round_count, self._round_began, self._rounds_of_fit = 0, monotonic(), []

    def _take_call(self) -> None:
        call = self.receive()
        if isinstance(call, Finish):
            self._finish = call
        else:
            assert isinstance(call, Turn)
            self._turn = call


def _give_up() -> NoReturn:
    # Our supervisor is about to interrupt us, and must not meet a teardown under way.
    time.sleep(_SIGNAL_S)
    raise KeyboardInterrupt("The comparison has ended") from None


def _move_to_core(pair: int) -> None:
    """Virtual cores differ in speed for seconds at a time, so both sides begin a pair on the same.

    The thread is free to leave that core, but stays there if nothing else runs.
    """
    allowed = sorted(os.sched_getaffinity(0))
    with contextlib.suppress(OSError):
        os.sched_setaffinity(0, [allowed[pair % len(allowed)]])
        os.sched_setaffinity(0, allowed)
