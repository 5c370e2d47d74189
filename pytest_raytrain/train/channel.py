"""Lets every train worker talk to the driver. Ray Train itself lets only rank 0 do that.

The channel is an actor on the driver's node, so that no worker's death can reach it.
"""

import contextlib
import queue
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, cast

import ray

from pytest_raytrain.cluster.on_node import on_node
from pytest_raytrain.process.clock import monotonic
from pytest_raytrain.ray_compat.waiting import get_within

P = ParamSpec("P")
T = TypeVar("T")
State = TypeVar("State")

_CLOCK_TRIES = 5
_ANSWER_S = 30


class _Actor:
    """This is not async, so that it takes each caller's messages in order."""

    def __init__(self, state: object) -> None:
        self._state = state
        self._messages: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def call(self, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return method(self._state, *args, **kwargs)

    def put(self, message: Any) -> None:
        self._messages.put(message)

    def take(self, wait_s: float) -> list[Any]:
        messages = []
        with contextlib.suppress(queue.Empty):
            messages.append(self._messages.get(timeout=wait_s))
        return messages + [self._messages.get() for _ in range(self._messages.qsize())]


@dataclass(frozen=True)
class Channel(Generic[State]):
    """Carries messages to the driver, and holds a state whose methods every process can call."""

    actor: Any

    def send(self, message: object, *, wait: bool = False) -> None:
        sent = self.actor.put.remote(message)
        if wait:
            ray.get(sent)

    def receive(self, wait_s: float = 0) -> list[Any]:
        taking = self.actor.take.options(concurrency_group="receiving").remote(wait_s)
        return list(get_within(taking, _ANSWER_S))

    def tell(
        self, method: Callable[Concatenate[State, P], None], *args: P.args, **kwargs: P.kwargs
    ) -> None:
        """Calls a method without waiting. It has run once a later `ask` of this process returns."""
        self.actor.call.remote(method, *args, **kwargs)

    def ask(
        self, method: Callable[Concatenate[State, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        return cast(T, ray.get(self.actor.call.remote(method, *args, **kwargs)))

    def state(self) -> State:
        return cast(State, get_within(self.actor.call.remote(lambda state: state), _ANSWER_S))

    def clock_offset(self) -> float:
        """Returns what to add to this process's clock to get the actor's, by the fastest reply."""
        tries = []
        for _ in range(_CLOCK_TRIES):
            sent = monotonic()
            theirs = self.ask(lambda _: monotonic())
            trip = monotonic() - sent
            tries.append((trip, theirs - sent - trip / 2))
        return min(tries)[1]


@contextlib.contextmanager
def open_channel(state: State) -> Iterator[Channel[State]]:
    here = on_node(ray.get_runtime_context().get_node_id())
    # The driver waits for messages in a thread of its own, so that it holds up no worker.
    options: Any = {"concurrency_groups": {"receiving": 1}}
    remote: Any = ray.remote(**options)(_Actor)
    actor = remote.options(**here).remote(state)
    try:
        yield Channel(actor)
    finally:
        ray.kill(actor)
