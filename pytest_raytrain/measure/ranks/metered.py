"""A train function calls these. They need only the standard library, to suit production code."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, TypeVar, cast

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.measure.events import TRAIN, Events, Pass
from pytest_raytrain.measure.ranks.stand_in import stand_in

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
    default = events.count if phase == TRAIN else None

    def follow(begin: Callable[[], Iterator[Any]]) -> Iterator[Any]:
        return events.start(begin, Pass(phase, round_steps, count or default, row_ids))

    return cast(Batches, stand_in(batches, follow))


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
