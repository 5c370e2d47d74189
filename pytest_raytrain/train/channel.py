"""How train workers talk to the driver, which Ray Train itself only lets rank 0 do.

It is an actor on the driver's node, so that no worker's death can reach it.
"""

import contextlib
import queue
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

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
    """Not async, so that it takes each caller's messages in order."""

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
    """Carries messages to the driver, and holds a state that all processes can call."""

    actor: Any

    def send(self, message: object, *, wait: bool = False) -> None:
        sent = self.actor.put.remote(message)
        if wait:
            ray.get(sent)

    def receive(self, wait_s: float = 0) -> list[Any]:
        taking = self.actor.take.options(concurrency_group="receiving").remote(wait_s)
        messages: list[Any] = get_within(taking, _ANSWER_S)
        return messages

    def tell(
        self, method: Callable[Concatenate[State, P], None], *args: P.args, **kwargs: P.kwargs
    ) -> None:
        """Does not wait. A later `ask` from this process makes sure that it has arrived."""
        self.actor.call.remote(method, *args, **kwargs)

    def ask(
        self, method: Callable[Concatenate[State, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        answer: T = ray.get(self.actor.call.remote(method, *args, **kwargs))
        return answer

    def state(self) -> State:
        found: State = get_within(self.actor.call.remote(lambda state: state), _ANSWER_S)
        return found

    def clock_offset(self) -> float:
        """What to add to this process's clock to get the actor's, by the fastest reply."""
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
    # A thread of its own for the driver's waiting.
    options: Any = {"concurrency_groups": {"receiving": 1}}
    remote: Any = ray.remote(**options)(_Actor)
    actor = remote.options(**here).remote(state)
    try:
        yield Channel(actor)
    finally:
        ray.kill(actor)
