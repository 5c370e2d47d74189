"""Sides that follow the protocol without a process, in no time."""

import contextlib
import math
import random
from dataclasses import dataclass, field
from types import SimpleNamespace

from builders import flat, new_result

from pytest_raytrain.compare.pace import Pace
from pytest_raytrain.compare.paired_test import PairedTest
from pytest_raytrain.compare.protocol import Collected, Died, Done, Finish, Ready, Rounds, SetUp
from pytest_raytrain.compare.session import Session
from pytest_raytrain.model.measurement import CALL, Measurement, Metric, Round, Run
from pytest_raytrain.model.profile import Line, Profile, Stack
from pytest_raytrain.model.result import Result
from pytest_raytrain.model.rules import Rules

LINE = Line(file="a.py", line=1, function="work", source="")
PROFILE = Profile(
    spans=[1.0], stacks=[Stack(lines=[LINE], library="", stage="", role="works", seconds=[1.0])]
)


@dataclass
class Work:
    """One test on one side."""

    seconds: float = 1.0
    spread: float = 0.0
    launch_spread: float = 0.0
    rules: Rules = field(default_factory=Rules)
    machine: object = None
    in_rounds: dict = field(default_factory=dict)
    once: dict = field(default_factory=dict)
    """These two are metrics, by name."""
    unit: str = "B"
    ready: dict = field(default_factory=dict)
    setting: dict = field(default_factory=dict)
    peer: str | None = None
    gpu_fullness: float = 0.0
    writes: list = field(default_factory=list)
    beside_another: str | None = None
    alone: str | None = None
    """These two say how it goes wrong: it `fails`, `skips`, `dies` or `hangs`."""


class FakeLauncher:
    invocation, copy, advice = SimpleNamespace(timeout_s=600), None, "Do this."

    def __init__(self, name, works, log, chance, unasked=False):
        self.name, self.works, self.log, self.chance = name, works, log, chance
        self.is_ours, self.unasked, self.conflict = name == "ours", unasked, None

    def start(self, tests, mode, cleanup):
        self.log.append((self.name, list(tests), mode))
        return FakeProcess(self, mode)


class FakeProcess:
    process_count, has_own_files, suspends = 1, True, True

    def __init__(self, launcher, mode):
        self._launcher, self._mode, self._work = launcher, mode, Work()
        self._messages = [Collected(tests=list(launcher.works), timeout_s=0.01)]

    def running(self, beside_another=False):
        return contextlib.nullcontext()

    def uncompared(self):
        return {}

    def dismiss(self): ...

    def gpu_fullness(self):
        return self._work.gpu_fullness

    def outside_peer(self):
        return self._work.peer

    def receive(self, seconds):
        if self._launcher.conflict and not self._mode.alone:
            raise self._launcher.conflict
        return self._messages.pop(0) if self._messages else None

    def send(self, call):
        if isinstance(call, SetUp):
            self._messages += self._set_up(call.test)
        elif isinstance(call, Finish):
            result = self._result.having(
                profile=PROFILE if call.profile else None,
                measurement=self._measurement(self._work.once) if self._rounds else None,
            )
            written = self._work.writes if self._mode.watch_writes else []
            timings = {*self._work.in_rounds, *self._work.once} if self._work.unit == "s" else set()
            self._messages.append(Done(result=result, own_timings=timings, written=written))
        else:
            self._messages.append(self._round(call))

    def _set_up(self, name):
        work = self._work = self._launcher.works[name]
        self._rounds, self._offset = [], self._launcher.chance.gauss(0, work.launch_spread)
        self._result = new_result(name, rules=work.rules, setting=work.setting)
        failed = self._result.ended(outcome="failed", failure="Address in use")
        return {
            None: [Ready(conditions=self._result.conditions, **{"kind": CALL} | work.ready)],
            "fails": [Done(result=failed, traceback="OSError: Address in use")],
            "skips": [Done(result=self._result.ended(outcome="skipped", note="skipped (no data)"))],
            "dies": [Died(status=7, log="  a crash")],
            "hangs": [],
        }[work.alone or (None if self._mode.alone else work.beside_another)]

    def _round(self, turn):
        work = self._work
        seconds = work.seconds * math.exp(self._launcher.chance.gauss(self._offset, work.spread))
        samples = {name: [value] for name, value in work.in_rounds.items()}
        labels = {"pair": turn.pair, "sliced": turn.sliced, "machine": work.machine}
        self._rounds.append(Round(rows=100, seconds=seconds, samples=samples, **labels))
        return Rounds(state="waiting", count=len(self._rounds), measurement=self._measurement({}))

    def _measurement(self, once):
        metric = Metric(unit=self._work.unit, better="lower")
        run = Run(rounds=self._rounds, samples={name: [value] for name, value in once.items()})
        metrics = dict.fromkeys([*self._work.in_rounds, *once], metric)
        return Measurement(kind=CALL, metrics=metrics, runs=[run])


class FakeComparison:
    def __init__(self, theirs, ours, chance=None, unasked=False, profile="never"):
        """Each side has one `Work`, or several by their names."""
        sides = [side if isinstance(side, dict) else {"t": side} for side in (theirs, ours)]
        self.launches, chance = [], chance or random.Random(0)
        self.launchers = [
            FakeLauncher(name, works, self.launches, chance, unasked)
            for name, works in zip(("main", "ours"), sides, strict=True)
        ]
        self._profile = profile

    def settled(self, replayed=False, pace=None):
        theirs, ours = self.launchers
        session = Session(theirs, pace or Pace(), ours=ours, profile=self._profile)
        tests = [
            PairedTest(Result(test=name, nodeid=name), "test_it.py", replayed)
            for name in ours.works
        ]
        return session.compared(tests)

    def results(self, replayed=False, pace=None):
        """Returns them in the order of our side's tests."""
        by_name = {test.name: flat(test.result()) for test in self.settled(replayed, pace)}
        return [by_name[name] for name in self.launchers[1].works]

    def result(self, replayed=False):
        (only,) = self.results(replayed)
        return only
