"""The one loop that times batches, and the events that it sends. Standard library only."""

import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.measure.rows import rows_in
from pytest_raytrain.process.stack_samples import in_block
from pytest_raytrain.process.stacks import note_batch

Batch = TypeVar("Batch")

TRAIN = "train"

_drawing = threading.local()


@dataclass(eq=False, slots=True)
class Loader:
    """What is known of the source of a pass that no `metered` marks."""

    description: str
    dataset: str | None = None
    """The trainer's name for it."""
    phase: str | None = None
    """That of a `metered` inside it."""
    without_gradients: bool | None = None
    """Whether they were switched off at its first batch."""
    uncountable: str | None = None
    """Why its rows could not be counted. That matters only if it feeds the training."""


@dataclass(eq=False, slots=True)
class Pass:
    """One pass over some batches: the arguments of `metered`, and where the pass stands."""

    phase: str = TRAIN
    round_steps: int | None = None
    count: Callable[[Any], int] | None = None
    row_ids: str | Callable[[Any], Any] | None = None
    loader: Loader | None = None
    """Only of a pass that was found, and not marked."""
    outer: "Pass | None" = None
    """The pass whose loader draws these batches."""
    asked: float = 0.0
    """When the loop last asked for a batch."""
    got: float = 0.0
    """When it last got one, or the pass ended."""
    rows: int = 0
    """Of that batch."""


class Observer:
    """Hears a train function's events, in whichever of its threads they happen."""

    def pass_began(self, one: Pass) -> None: ...

    def batch_ready(self, one: Pass, batch: Any) -> None: ...

    def step_done(self, one: Pass, seconds: float) -> None: ...

    def pass_ended(self, one: Pass, *, ran_out: bool) -> None: ...

    def block_timed(self, name: str) -> AbstractContextManager[None]:
        return nullcontext()


@dataclass(frozen=True)
class Events:
    clock: Callable[[], float]
    observers: Sequence[Observer] = ()
    counts_every_phase: bool = True
    """If not, a batch of another phase that cannot be counted has no rows, and is no error."""
    count: Callable[[Any], int] | None = None
    """For training batches that have no count of their own."""

    def start(self, begin: Callable[[], Iterator[Batch]], one: Pass) -> Iterator[Batch]:
        """Call `begin` at once, as `iter` does, since a DataLoader draws a random seed in it.

        The pass begins only once a batch is asked for, since Lightning discards some iterators.
        """
        called, iterator, returned = self.clock(), _within(one, begin), self.clock()
        # Not the iterator itself: a loop would call its __iter__, which may start it again.
        draws = itertools.repeat(partial(next, iterator))
        return self.follow(map(partial(_within, one), draws), one, (called, returned))

    def follow(
        self, batches: Iterable[Batch], one: Pass, started: tuple[float, float] | None = None
    ) -> Iterator[Batch]:
        """If the iteration `started` just before, that time is part of the first batch's wait."""
        clock, observers, ran_out = self.clock, self.observers, False
        one.asked = clock()
        if started and one.asked - started[1] <= started[1] - started[0]:
            one.asked = started[0]
        for observer in observers:
            observer.pass_began(one)
        try:
            for batch in batches:
                one.got = clock()
                try:
                    one.rows = rows_in(batch, one.count)
                except RaytrainError:
                    if self.counts_every_phase or one.phase == TRAIN:
                        raise
                    one.rows = 0
                note_batch()
                for observer in observers:
                    observer.batch_ready(one, batch)
                yield batch
                one.asked = clock()
                for observer in observers:
                    observer.step_done(one, one.asked - one.got)
            ran_out = True
        finally:
            one.got = clock()
            for observer in observers:
                observer.pass_ended(one, ran_out=ran_out)

    @contextmanager
    def block(self, name: str) -> Iterator[None]:
        with in_block(name), ExitStack() as stack:
            for observer in self.observers:
                stack.enter_context(observer.block_timed(name))
            yield


def _within(one: Pass, call: Callable[[], Batch]) -> Batch:
    """A pass that is drawn from meanwhile, in this thread, is nested in this one."""
    outer = one.outer = getattr(_drawing, "one", None)
    _drawing.one = one
    try:
        return call()
    finally:
        _drawing.one = outer
