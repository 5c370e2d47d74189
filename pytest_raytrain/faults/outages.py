"""The faults of an embedded store. For silence it is paused, which works for moto and MinIO."""

import contextlib
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

from pytest_raytrain.faults.plan import PAUSES, STORE, Fault
from pytest_raytrain.faults.store_errors import answer_with_errors
from pytest_raytrain.faults.timeline import Timeline
from pytest_raytrain.process.clock import monotonic
from pytest_raytrain.process.service import Service
from pytest_raytrain.storage.session import Storage
from pytest_raytrain.train.channel import Channel

_POLL_S = 0.05
_WAIT_S = 0.1
# A slowed server runs for this long between its pauses: less than most requests take.
_SLICE_S = 0.002


@contextlib.contextmanager
def store_faults(
    channel: Channel[Timeline], faults: list[Fault], storage: Storage
) -> Iterator[None]:
    server, port = storage.service, urlsplit(storage.store.endpoint or "").port or 0
    assert server
    done = threading.Event()

    def direct() -> None:
        while not done.wait(_POLL_S):
            if (number := channel.ask(Timeline.next_armed, STORE)) is None:
                continue
            if faults[number].kind in PAUSES:
                _disturb(channel, number, faults[number], server, port, done)
            else:
                assert storage.proxy
                answer_with_errors(channel, number, faults[number], storage.proxy, done)

    with ThreadPoolExecutor(1, "raytrain-outages") as thread:
        directing = thread.submit(direct)
        try:
            yield
        finally:
            done.set()
        directing.result()


def _disturb(
    channel: Channel[Timeline],
    number: int,
    fault: Fault,
    server: Service,
    port: int,
    done: threading.Event,
) -> None:
    """Its time starts with the first request, since an outage that nobody meets tests nothing."""
    with server.pausing() as pause:
        pause(True)

        def let_run() -> None:
            pause(False)
            time.sleep(_SLICE_S)
            pause(True)

        while not done.wait(_WAIT_S) and not _request_waits(port):
            let_run()  # A request that it had already taken must end, or no other would come.
        if done.is_set() or not channel.ask(Timeline.fire_armed, PAUSES):
            return
        end = monotonic() + (fault.seconds or 0)
        while (left := end - monotonic()) > 0:
            if done.wait(min(left, _SLICE_S * (fault.factor - 1)) if fault.factor else left):
                break
            let_run()
    channel.ask(Timeline.lasted, number)


def _request_waits(port: int) -> bool:
    """Whether the kernel holds a connection or bytes for that port, which nobody has taken."""
    sockets = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    established, listening = "01", "0A"
    return any(
        int(local.split(":")[1], 16) == port and int(queues.split(":")[1], 16) > 0
        for _, local, _, state, queues, *_ in sockets
        if state in (established, listening)
    )
