"""The timeline lives in an actor beside the driver, where no worker's death can reach it."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec, TypeVar

import ray

from pytest_raytrain.faults.plan import Fault
from pytest_raytrain.faults.timeline import Timeline
from pytest_raytrain.train.mailbox import beside_driver

P = ParamSpec("P")
T = TypeVar("T")


class _Keeper:
    """Not async, so that it takes each caller's messages in order."""

    def __init__(self, faults: Sequence[Fault]) -> None:
        self._timeline = Timeline(faults)

    def call(self, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return method(self._timeline, *args, **kwargs)


@dataclass(frozen=True)
class Link:
    keeper: Any

    def tell(
        self, method: Callable[Concatenate[Timeline, P], None], *args: P.args, **kwargs: P.kwargs
    ) -> None:
        """Does not wait. A later `ask` from this process makes sure that it has arrived."""
        self.keeper.call.remote(method, *args, **kwargs)

    def ask(
        self, method: Callable[Concatenate[Timeline, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        answer: T = ray.get(self.keeper.call.remote(method, *args, **kwargs))
        return answer

    def timeline(self, timeout_s: float | None = None) -> Timeline:
        found: Timeline = ray.get(self.keeper.call.remote(_itself), timeout=timeout_s)
        return found


def _itself(timeline: Timeline) -> Timeline:
    return timeline


@contextlib.contextmanager
def open_timeline(faults: Sequence[Fault]) -> Iterator[Link]:
    with beside_driver(_Keeper, faults) as keeper:
        yield Link(keeper)
