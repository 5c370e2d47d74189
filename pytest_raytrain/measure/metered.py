"""What a train function calls. Standard library only, so that it can stay in production code."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property
from typing import Any, Generic, TypeVar, cast

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.measure.events import TRAIN, Events, Pass

Batch = TypeVar("Batch")
Batches = TypeVar("Batches", bound=Iterable[Any])

# With `_s`, these are the names of built-in metrics.
_TAKEN = ("first_batch", "p99_batch_wait", "make", "startup", "fit")
NOT_METERED = (
    "The train function made no metered pass. Loop over metered(batches) inside it. If it "
    "does, it may have resumed a finished run: give each trainer a new run name."
)
OVERLAP = (
    "Two metered train passes overlap, so neither is a round. Wrap what combines "
    "them, as in metered(zip(a, b)), or give one of them another phase=."
)


# A train worker is a process, and may draw batches in any of its threads.
_streams: list[Events] = []


def metered(
    batches: Batches,
    phase: str = TRAIN,
    round_steps: int | None = None,
    count: Callable[[Any], int] | None = None,
    row_ids: str | Callable[[Any], Any] | None = None,
) -> Batches:
    """Under `throughput.fit` or `train_faults.run`, follow each pass over `batches`.

    Elsewhere, return them. A `train` pass is a round, or else every `round_steps` batches are.
    Other phases are kept apart. `row_ids` is a column, or a function from a batch to its ids.
    """
    if not isinstance(phase, str) or not phase:
        raise RaytrainError(f'phase= is a name, such as "train" or "val"; not {phase!r}.')
    if round_steps is not None and (type(round_steps) is not int or round_steps < 1):
        raise RaytrainError(
            f"round_steps must be a whole number of 1 or more, not {round_steps!r}."
        )
    if round_steps and phase != TRAIN:
        raise RaytrainError(f"round_steps cuts rounds, and the phase {phase!r} has none.")
    if not (row_ids is None or isinstance(row_ids, str) or callable(row_ids)):
        raise RaytrainError(
            f"row_ids= is a column's name or a function of a batch, not {row_ids!r:.80}."
        )
    if not _streams:
        return batches
    events = _streams[-1]

    def one_pass() -> Iterator[Any]:
        return events.follow(batches, Pass(phase, round_steps, count, row_ids))

    return cast(Batches, _Metered(batches, one_pass))


@contextmanager
def timed(name: str) -> Iterator[None]:
    """In a measured fit, time this block as the metric `NAME_s`. Elsewhere, do nothing."""
    if not isinstance(name, str) or not name or name in _TAKEN:
        raise RaytrainError(f"{name!r} cannot name a timed block; choose another name.")
    with _streams[-1].block(name) if _streams else nullcontext():
        yield


@contextmanager
def observing(events: Events) -> Iterator[None]:
    _streams.append(events)
    try:
        yield
    finally:
        _streams.remove(events)


class _Metered(Generic[Batch]):
    """Stands in for the batches: what works on them outside a test must work on this in one."""

    def __init__(self, batches: Any, one_pass: Callable[[], Iterator[Batch]]) -> None:
        self._batches = batches
        self._one_pass = one_pass

    def __iter__(self) -> Iterator[Batch]:
        # After next(), a loop goes on with that pass, as it would with the iterator itself.
        return vars(self).get("_stream") or self._one_pass()

    @cached_property
    def _stream(self) -> Iterator[Batch]:
        return self._one_pass()

    def __next__(self) -> Batch:
        return next(self._stream)

    def __len__(self) -> int:
        return len(self._batches)

    def __bool__(self) -> bool:
        return bool(self._batches)

    def __getattr__(self, name: str) -> Any:
        if name == "_batches":  # While being copied, before it has any.
            raise AttributeError(name)
        return getattr(self._batches, name)
