"""Has the store's proxy answer with errors, while an `s3_errors` fault lasts."""

import random
import threading

from pytest_raytrain.faults.plan import Fault
from pytest_raytrain.faults.timeline import Timeline
from pytest_raytrain.storage.proxy import StoreProxy
from pytest_raytrain.train.channel import Channel

_WAIT_S = 0.05


class ErrorDraws:
    """The error of each request in turn. The first has one, or the fault might test nothing."""

    def __init__(self, fault: Fault) -> None:
        self._rate, self._errors = fault.rate or 0, fault.errors or ()
        self._chance = random.Random(fault.seed).random
        self.failed = 0

    def next(self) -> str | None:
        if self._chance() >= self._rate and self.failed:
            return None
        self.failed += 1
        return self._errors[int(self._chance() * len(self._errors))]


def answer_with_errors(
    channel: Channel[Timeline], number: int, fault: Fault, proxy: StoreProxy, done: threading.Event
) -> None:
    """Its time starts with the first request."""
    draws, fired, turn = ErrorDraws(fault), threading.Event(), threading.Lock()

    def choose() -> str | None:
        with turn:
            if not fired.is_set() and channel.ask(Timeline.fire_armed, [fault.kind]):
                fired.set()
            return draws.next() if fired.is_set() else None

    proxy.choose = choose
    try:
        while not fired.wait(_WAIT_S):
            if done.is_set():
                return
        done.wait(fault.seconds)
    finally:
        proxy.choose = None
    channel.ask(Timeline.lasted, number, draws.failed)
