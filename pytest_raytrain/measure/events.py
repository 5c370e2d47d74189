"""The one loop that times batches, and its events. This imports only the standard library."""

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
from pytest_raytrain.model.stage_seconds import Mark
from pytest_raytrain.process.cuda import GpuSpan, wait_for_gpu
from pytest_raytrain.process.stacks.samples import in_block
from pytest_raytrain.process.stacks.whereabouts import note_batch

Batch = TypeVar("Batch")

TRAIN = "train"

_drawing = threading.local()


@dataclass(eq=False, slots=True)
class FoundLoader:
    """What is known of the loader of a pass that no `metered` marks."""

    description: str
    dataset: str | None = None
    """The trainer knows the dataset by this name."""
    phase: str | None = None
    """A `metered` inside the loader has named this phase."""
    without_gradients: bool | None = None
    """This is as it was at the first batch."""
    uncountable: str | None = None
    """This says why its rows could not be counted, which matters only if it feeds the training."""


@dataclass(eq=False, slots=True)
class Pass:
    """A pass over batches has the arguments of `metered`, and the times of its last batch."""

    phase: str = TRAIN
    round_steps: int | None = None
    count: Callable[[Any], int] | None = None
    row_ids: str | Callable[[Any], Any] | None = None
    loader: FoundLoader | None = None
    """Only a pass that no `metered` marks has one."""
    outer: "Pass | None" = None
    """The loader of the outer pass draws these batches."""
    mark: Mark | None = None
    """A pass whose round may start only in hindsight keeps Ray Data's totals at its start."""
    asked: float = 0.0
    got: float = 0.0
    """The loop last asked for a batch, and then got one or found the pass ended, at these times."""
    lag_s: float = 0.0
    """For this long after it asked, the GPU was still at the last step."""
    rows: int = 0
    """The last batch had this many rows."""
    batches: int = 0

    @property
    def step_ended(self) -> float:
        """Returns when the GPU too had done with the step. A wait for a batch counts from then."""
        return self.asked + self.lag_s


class Observer:
    """Hears a train function's events, in whichever of its threads they happen."""

    def pass_began(self, pass_: Pass) -> None: ...

    def batch_ready(self, pass_: Pass, batch: Any) -> None: ...

    def step_done(self, pass_: Pass, seconds: float) -> None: ...

    def pass_ended(self, pass_: Pass, *, ran_out: bool) -> None: ...

    def pass_was_empty(self, pass_: Pass) -> None:
        """The pass gave no batch, or a further loop began on its iterator after it had run out."""

    def block_timed(self, name: str) -> AbstractContextManager[None]:
        return nullcontext()


@dataclass(frozen=True)
class Events:
    clock: Callable[[], float]
    observers: Sequence[Observer] = ()
    counts_every_phase: bool = True
    """If this is off, an uncountable batch of another phase has no rows, and is no error."""
    count: Callable[[Any], int] | None = None
    """This counts the training batches that have no count of their own."""

    def start(self, begin: Callable[[], Iterator[Batch]], pass_: Pass) -> Iterator[Batch]:
        """Calls `begin` at once, as `iter` does, since a DataLoader draws a random seed in it.

        The pass begins only once a batch is asked for, since Lightning discards some iterators.
        """
        called, iterator, returned = self.clock(), _within(pass_, begin), self.clock()
        # A loop over the iterator itself would call its __iter__, which may start it again.
        draws = itertools.repeat(partial(next, iterator))
        batches = self.follow(map(partial(_within, pass_), draws), pass_, (called, returned))
        return _Reusable(batches, partial(self._was_empty, pass_))

    def _was_empty(self, pass_: Pass) -> None:
        for observer in self.observers:
            observer.pass_was_empty(pass_)

    def follow(
        self, batches: Iterable[Batch], pass_: Pass, started: tuple[float, float] | None = None
    ) -> Generator[Batch]:
        """If the iteration `started` just before, that time is part of the first batch's wait."""
        clock, observers, ran_out = self.clock, self.observers, False
        wait_for_gpu()
        pass_.asked, queued = clock(), None
        if started and pass_.asked - started[1] <= started[1] - started[0]:
            pass_.asked = started[0]
        for observer in observers:
            observer.pass_began(pass_)
        try:
            for batch in batches:
                self._note_arrival(pass_, queued)
                try:
                    pass_.rows = rows_in(batch, pass_.count)
                except RaytrainError:
                    if self.counts_every_phase or pass_.phase == TRAIN:
                        raise
                    pass_.rows = 0
                pass_.batches += 1
                note_batch()
                for observer in observers:
                    observer.batch_ready(pass_, batch)
                yield batch
                pass_.asked, queued = clock(), GpuSpan.begin()
                for observer in observers:
                    observer.step_done(pass_, pass_.asked - pass_.got)
            ran_out = True
            if not pass_.batches:
                self._was_empty(pass_)
        finally:
            wait_for_gpu()
            self._note_arrival(pass_, queued if ran_out else None)
            for observer in observers:
                observer.pass_ended(pass_, ran_out=ran_out)

    def _note_arrival(self, pass_: Pass, queued: GpuSpan | None) -> None:
        """`queued` begins after the last step's work on the GPU."""
        pass_.got = self.clock()
        idle_s = queued.seconds_since_reached() if queued else math.inf
        pass_.lag_s = max(0.0, pass_.got - pass_.asked - idle_s)

    @contextmanager
    def block(self, name: str) -> Iterator[None]:
        with in_block(name), ExitStack() as stack:
            for observer in self.observers:
                stack.enter_context(observer.block_timed(name))
            yield


class _Reusable(Iterator[Batch]):
    """Wraps a generator, and tells of each loop that finds it used up."""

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


def _within(pass_: Pass, call: Callable[[], Batch]) -> Batch:
    """Any pass that this thread draws from during the call is nested in this pass."""
    pass_.outer = outer = getattr(_drawing, "current", None)
    _drawing.current = pass_
    try:
        return call()
    finally:
        _drawing.current = outer
