"""How train workers talk to the driver, which Ray Train itself only lets rank 0 do."""

import asyncio
import contextlib
import time
from collections.abc import Iterator
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

_CLOCK_TRIES = 5


class _Mailbox:
    def __init__(self) -> None:
        self._queue: asyncio.Queue[Any] = asyncio.Queue()

    async def now(self) -> float:
        return time.perf_counter()

    async def put(self, message: Any) -> None:
        self._queue.put_nowait(message)

    async def take(self, wait_s: float) -> list[Any]:
        messages = []
        if self._queue.empty() and wait_s:
            with contextlib.suppress(TimeoutError):
                messages.append(await asyncio.wait_for(self._queue.get(), wait_s))
        return messages + [self._queue.get_nowait() for _ in range(self._queue.qsize())]


def open_mailbox() -> contextlib.AbstractContextManager[Any]:
    return beside_driver(_Mailbox)


@contextlib.contextmanager
def beside_driver(cls: type, *args: Any) -> Iterator[Any]:
    """An actor on the driver's node, so that it outlives any worker's."""
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    remote: Any = ray.remote(cls)
    actor = remote.options(num_cpus=0, scheduling_strategy=here).remote(*args)
    try:
        yield actor
    finally:
        ray.kill(actor)


def clock_offset(mailbox: Any) -> float:
    """What to add to this process's `perf_counter` to get the mailbox's, from the fastest reply."""
    tries = []
    for _ in range(_CLOCK_TRIES):
        sent = time.perf_counter()
        theirs: float = ray.get(mailbox.now.remote())
        trip = time.perf_counter() - sent
        tries.append((trip, theirs - sent - trip / 2))
    return min(tries)[1]
