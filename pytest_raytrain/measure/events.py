"""The one loop that times batches, and the events that it sends. Standard library only."""

import itertools
import math
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.measure.rows import rows_in
from pytest_raytrain.process.cuda import GpuSpan, wait_for_gpu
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
    lag_s: float = 0.0
    """The first part of the time between those two, in which the GPU was still at the last step."""
    rows: int = 0
    """Of that batch."""
    batches: int = 0

    @property
    def step_ended(self) -> float:
        """On the GPU too. The wait for a batch counts from then."""
        return self.asked + self.lag_s


class Observer:
    """Hears a train function's events, in whichever of its threads they happen."""

    def pass_began(self, one: Pass) -> None: ...

    def batch_ready(self, one: Pass, batch: Any) -> None: ...

    def step_done(self, one: Pass, seconds: float) -> None: ...

    def pass_ended(self, one: Pass, *, ran_out: bool) -> None: ...

    def pass_was_empty(self, one: Pass) -> None:
        """It gave no batch, or a further loop began on its iterator after that had run out."""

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
        batches = self.follow(map(partial(_within, one), draws), one, (called, returned))
        return _Reusable(batches, partial(self._was_empty, one))

    def _was_empty(self, one: Pass) -> None:
        for observer in self.observers:
            observer.pass_was_empty(one)

    def follow(
        self, batches: Iterable[Batch], one: Pass, started: tuple[float, float] | None = None
    ) -> Generator[Batch]:
        """If the iteration `started` just before, that time is part of the first batch's wait."""
        clock, observers, ran_out = self.clock, self.observers, False
        wait_for_gpu()
        one.asked, queued = clock(), None
        if started and one.asked - started[1] <= started[1] - started[0]:
            one.asked = started[0]
        for observer in observers:
            observer.pass_began(one)
        try:
            for batch in batches:
                self._note_arrival(one, queued)
                try:
                    one.rows = rows_in(batch, one.count)
                except RaytrainError:
                    if self.counts_every_phase or one.phase == TRAIN:
                        raise
                    one.rows = 0
                one.batches += 1
                note_batch()
                for observer in observers:
                    observer.batch_ready(one, batch)
                yield batch
                one.asked, queued = clock(), GpuSpan.begin()
                for observer in observers:
                    observer.step_done(one, one.asked - one.got)
            ran_out = True
            if not one.batches:
                self._was_empty(one)
        finally:
            wait_for_gpu()
            self._note_arrival(one, queued if ran_out else None)
            for observer in observers:
                observer.pass_ended(one, ran_out=ran_out)

    def _note_arrival(self, one: Pass, queued: GpuSpan | None) -> None:
        """`queued` begins after the last step's work on the GPU."""
        one.got = self.clock()
        idle_s = queued.seconds_since_reached() if queued else math.inf
        one.lag_s = max(0.0, one.got - one.asked - idle_s)

    @contextmanager
    def block(self, name: str) -> Iterator[None]:
        with in_block(name), ExitStack() as stack:
            for observer in self.observers:
                stack.enter_context(observer.block_timed(name))
            yield


class _Reusable(Iterator[Batch]):
    """A generator that tells of each loop which finds it used up."""

    def __init__(self, batches: Generator[Batch], was_empty: Callable[[], None]) -> None:
        self._batches, self._was_empty = batches, was_empty
        self._has_run_out = self._is_in_new_loop = False

    def __iter__(self) -> Iterator[Batch]:
        self._is_in_new_loop = self._has_run_out
        return self

    def __next__(self) -> Batch:
        try:
            return next(self._batches)
        except StopIteration:
            if self._is_in_new_loop:
                self._was_empty()
            self._has_run_out, self._is_in_new_loop = True, False
            raise

    def close(self) -> None:
        self._batches.close()


def _within(one: Pass, call: Callable[[], Batch]) -> Batch:
    """A pass that is drawn from meanwhile, in this thread, is nested in this one."""
    outer = one.outer = getattr(_drawing, "one", None)
    _drawing.one = one
    try:
        return call()
    finally:
        _drawing.one = outer
