"""The faults of an embedded store, which a thread of the driver carries out.

Each fault's time starts with the store's next request, since a fault that nobody meets tests
nothing.
"""

import contextlib
import random
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.faults.plan import PAUSES, STORE, Fault
from pytest_raytrain.faults.timeline import Timeline
from pytest_raytrain.process.clock import monotonic
from pytest_raytrain.storage.session import Storage
from pytest_raytrain.train.channel import Channel

_POLL_S = 0.05
_REQUEST_POLL_S = 0.1
# A slowed server runs for this long between its pauses, which is less than most requests take.
_SLICE_S = 0.002


@contextlib.contextmanager
def store_faults(
    channel: Channel[Timeline], faults: list[Fault], storage: Storage | None
) -> Iterator[None]:
    if any(fault.kind == "s3_errors" for fault in faults) and not (storage and storage.proxy):
        raise RaytrainError(
            "s3_errors needs a test that reads or writes through the fixture proxied_s3_store."
        )
    if storage is None:
        raise RaytrainError("An S3 fault needs a test that uses s3_store or image_corpus.")
    if storage.service is None:
        raise RaytrainError(
            "An S3 fault pauses the server, so it needs one of ours: --raytrain-s3=moto or minio."
        )
    injector = _Injector(channel, storage)
    with ThreadPoolExecutor(1, "raytrain-outages") as thread:
        injecting = thread.submit(injector.run, faults)
        try:
            yield
        finally:
            injector.done.set()
        injecting.result()


@dataclass(frozen=True)
class _Injector:
    channel: Channel[Timeline]
    storage: Storage
    done: threading.Event = field(default_factory=threading.Event)

    def run(self, faults: list[Fault]) -> None:
        while not self.done.wait(_POLL_S):
            if (number := self.channel.ask(Timeline.next_armed, STORE)) is None:
                continue
            if faults[number].kind in PAUSES:
                self._pause_server(number, faults[number])
            else:
                self._answer_with_errors(number, faults[number])

    def _pause_server(self, number: int, fault: Fault) -> None:
        assert self.storage.service
        port = urlsplit(self.storage.store.endpoint or "").port or 0
        with self.storage.service.pausing() as pause:
            pause(True)

            def let_run() -> None:
                pause(False)
                time.sleep(_SLICE_S)
                pause(True)

            while not self.done.wait(_REQUEST_POLL_S) and not _request_waits(port):
                let_run()  # A request that the server has taken must end, or no other would come.
            if self.done.is_set() or not self.channel.ask(Timeline.fire_armed, PAUSES):
                return
            end = monotonic() + (fault.seconds or 0)
            while (left_s := end - monotonic()) > 0:
                pause_s = _SLICE_S * (fault.factor - 1) if fault.factor else left_s
                if self.done.wait(min(left_s, pause_s)):
                    break
                let_run()
        self.channel.ask(Timeline.lasted, number)

    def _answer_with_errors(self, number: int, fault: Fault) -> None:
        assert self.storage.proxy
        draws, fired, lock = ErrorDraws(fault), threading.Event(), threading.Lock()

        def choose() -> str | None:
            with lock:
                if not fired.is_set() and self.channel.ask(Timeline.fire_armed, [fault.kind]):
                    fired.set()
                return draws.next() if fired.is_set() else None

        self.storage.proxy.choose = choose
        try:
            while not fired.wait(_POLL_S):
                if self.done.is_set():
                    return
            self.done.wait(fault.seconds)
        finally:
            self.storage.proxy.choose = None
        self.channel.ask(Timeline.lasted, number, failed_requests=draws.failed)


class ErrorDraws:
    """Draws each request's error. The first always has one, or the fault might test nothing."""

    def __init__(self, fault: Fault) -> None:
        self._rate, self._errors = fault.rate or 0, fault.errors or ()
        self._chance = random.Random(fault.seed).random
        self.failed = 0

    def next(self) -> str | None:
        if self._chance() >= self._rate and self.failed:
            return None
        self.failed += 1
        return self._errors[int(self._chance() * len(self._errors))]


def _request_waits(port: int) -> bool:
    """Returns whether the kernel holds a connection or bytes for the port that nobody has taken."""
    sockets = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    established, listening = "01", "0A"
    return any(
        int(local.split(":")[1], 16) == port and int(queues.split(":")[1], 16) > 0
        for _, local, _, state, queues, *_ in sockets
        if state in (established, listening)
    )
