"""A fit under faults without Ray: the real observer and timeline, with the ranks taking turns."""

import copy
import itertools
from types import SimpleNamespace
from unittest import mock

from pytest_raytrain.faults import kills, observer
from pytest_raytrain.faults.timeline import Timeline, Worker
from pytest_raytrain.measure.events import Events
from pytest_raytrain.measure.ranks.metered import observing

DETECT_S, RESTART_S = 1, 10


class Killed(BaseException):
    pass


def die(*_):
    raise Killed


class Simulation:
    """`train(rank)` gets what stands for `ray.train`. A list of `ranks` has each attempt's."""

    def __init__(self, train, faults, ranks=1):
        self.now = 1.0
        self.timeline = Timeline(faults, self.clock)
        self.saved = {}
        sizes = iter(ranks) if isinstance(ranks, list) else itertools.repeat(ranks)
        with (
            mock.patch.object(kills, "die", die),
            mock.patch.object(observer, "monotonic", self.clock),
            mock.patch.object(observer, "time", self),
            mock.patch.object(observer, "_REPORT_POLLS", 0),  # The other ranks have yet to run.
        ):
            while (values := self._attempt(train, next(sizes))) is None:
                self.sleep(DETECT_S)
                self.timeline.failed("it failed")
                self.sleep(RESTART_S)
        self.values = values

    def clock(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds

    def ask(self, method, *args):
        return method(self.timeline, *args)

    tell = ask

    def _attempt(self, train, count):
        group = str(len(self.timeline.attempts))
        ranks = [Rank(self, Worker(group, number), count) for number in range(count)]
        values = []
        for rank in ranks:
            try:
                with observing(Events(self.clock, [rank.observer])):
                    values.append(train(rank))
                rank.observer.finish()
            except (Killed, RuntimeError):
                continue
        for number, states in enumerate(zip(*(rank.states for rank in ranks), strict=False)):
            self.saved[f"{group}/{number}"] = states
            self.timeline.accepted(f"{group}/{number}")
        return values if len(values) == count else None


class Rank:
    def __init__(self, fit, who, ranks):
        self.fit, self.number, self.ranks, self.attempt = fit, who.rank, ranks, int(who.group)
        self.observer = observer.FaultObserver(fit, who, None)
        self.sleep = fit.sleep
        self.states = []

    def report(self, state, seconds=0):
        def upload(torn):
            self.sleep(seconds)
            die() if torn else self.states.append(copy.deepcopy(state))

        self.observer.report(True, upload)

    def load(self, download_s=0, path=None):
        """Every rank's state in the latest checkpoint."""
        if (path := path or self.fit.timeline.latest_checkpoint) is None:
            return None
        self.sleep(download_s)
        self.observer.opened(SimpleNamespace(path=path), download_s)
        return copy.deepcopy(self.fit.saved[path])
