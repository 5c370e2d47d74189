"""One timed Ray Data job, with its rows as Ray Data counted them."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from numbers import Integral
from typing import Any

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.measure.batches import TimedPass, time_call
from pytest_raytrain.measure.lazy import lazy_part
from pytest_raytrain.measure.rows import rows_in, size
from pytest_raytrain.ray_compat.data_writes import (
    CountBlock,
    as_batch,
    counting_in_write_tasks,
    hearing_batches,
    hearing_writes,
    rows_written,
)

Count = Callable[[Any], int] | int | None
"""A function of each batch that a job writes or returns, or the number for the whole job."""

_LOOKED_AT = 5


def check_connected() -> None:
    if "ray.data" not in sys.modules or not sys.modules["ray"].is_initialized():
        raise RaytrainError(
            "throughput.job needs a cluster, and starts none. "
            "Add ray_cluster to the test's arguments."
        )


def check_count(count: object) -> None:
    if not (count is None or callable(count) or (isinstance(count, Integral) and int(count) > 0)):
        raise RaytrainError(
            "A job's count= is a function of a batch that it writes, or the number of its input "
            f"rows; not {count!r:.80}."
        )


def block_counter(count: Count) -> CountBlock | None:
    return partial(_count_block, count) if callable(count) else None


def _count_block(count: Callable[[Any], int], block: Any) -> int:
    # A block that a filter has emptied may have lost its columns.
    return rows_in(as_batch(block), count) if len(block) else 0


def time_job(fn: Callable[[], object], count: Count = None) -> TimedPass:
    check_connected()

    def run() -> object:
        returned = fn()
        # A dataset does nothing until it is asked to.
        return returned if writes else _with_datasets_run(returned)

    def rows_of(returned: Any) -> int:
        if callable(count) and not writes:
            return _counted_in(returned, count)
        if writes:
            rows = sum(rows_written(report, counted=callable(count)) for report in writes)
        else:
            rows = _rows_in(returned, drawn.every)
        # A job that has stopped giving any rows is not to pass with the number that it was told.
        return rows if count is None or callable(count) or not rows else int(count)

    with (
        hearing_writes() as writes,
        counting_in_write_tasks(block_counter(count)),
        counting_drawn_rows() as drawn,
    ):
        return time_call(run, rows_of)


def _counted_in(returned: Any, count: Callable[[Any], int]) -> int:
    if is_dataset(returned):
        return sum(rows_in(batch, count) for batch in returned.iter_batches(batch_size=None))
    if _holds_datasets(returned):
        return sum(_counted_in(part, count) for part in _parts(returned))
    return rows_in(returned, count)


@dataclass
class Drawn:
    """The batches that this process drew from Ray Data, counted by their rows."""

    every: Counter[int] = field(default_factory=Counter)
    in_whole_passes: Counter[int] = field(default_factory=Counter)
    """This leaves out a look at the first rows, as by `take` or `show`."""

    def follow(self, batches: Iterator[Any]) -> Iterator[Any]:
        own: Counter[int] = Counter()
        for batch in batches:
            rows = _size_or_zero(batch)
            own[rows] += 1
            self.every[rows] += 1
            yield batch
        self.in_whole_passes.update(own)


@contextmanager
def counting_drawn_rows() -> Iterator[Drawn]:
    drawn = Drawn()
    with hearing_batches(drawn.follow):
        yield drawn


def time_drawing(fn: Callable[[], object], count: Count = None) -> TimedPass:
    """For work that writes nothing, and loops over all of a dataset's batches."""

    if callable(count):
        raise RaytrainError(
            "A job's count= is a function of the batches that it writes, and the script writes "
            "none. In a test, throughput.stream takes count=."
        )

    def rows_of(_: object) -> int:
        if count and drawn.in_whole_passes:
            return int(count)
        if 0 in drawn.in_whole_passes:
            raise RaytrainError(
                "Cannot count the rows in the batches that the script draws. In a test, "
                "throughput.stream takes count=."
            )
        return sum(drawn.in_whole_passes.elements())

    with counting_drawn_rows() as drawn:
        return time_call(fn, rows_of)


def is_dataset(value: object) -> bool:
    return isinstance(value, sys.modules["ray.data"].Dataset)


def _holds_datasets(value: object) -> bool:
    """Only its first parts are looked at, since a list may hold a million rows."""
    return is_dataset(value) or any(map(_holds_datasets, islice(_parts(value), _LOOKED_AT)))


def _parts(value: object) -> Iterable[Any]:
    if isinstance(value, dict):
        return value.values()
    return value if isinstance(value, list | tuple) else ()


def _with_datasets_run(value: Any) -> Any:
    if is_dataset(value):
        return value.materialize()
    if not _holds_datasets(value):
        return value
    # What it returns beside its datasets, such as a name or a count, holds no further rows.
    results = (part for part in _parts(value) if _holds_datasets(part) or _is_a_result(part))
    return list(map(_with_datasets_run, results))


def _size_or_zero(batch: object) -> int:
    try:
        return size(batch)
    except RaytrainError:
        return 0


def _rows_in(value: Any, drawn: Counter[int]) -> int:
    """`drawn` counts the batches that the job drew from Ray Data, by their rows."""
    if is_dataset(value):
        return int(value.count())
    parts = list(_parts(value))
    if parts and (_holds_datasets(value) or all(map(_is_a_result, parts))):
        return sum(_rows_in(part, drawn) for part in parts)
    if lazy := lazy_part(value):
        raise RaytrainError(
            f"The job returned {lazy}, whose work is not done within the call that is timed. "
            "Return its Dataset, or its rows."
        )
    if isinstance(value, list):
        # A row that is a tensor looks like a batch, so a batch is only what has a drawn one's size.
        sizes = Counter(map(_size_or_zero, value)) if len(value) <= drawn.total() else Counter([0])
        return sum(sizes.elements()) if 0 not in sizes and sizes <= drawn else len(value)
    try:
        return size(value)
    except RaytrainError:
        raise RaytrainError(
            f"The job wrote nothing through Ray Data, and returned {value!r:.60}, which holds "
            "no rows. Return its Dataset, or its rows. To count them yourself, use throughput(fn)."
        ) from None


def _is_a_result(value: object) -> bool:
    """A frame, a table or a list of rows, as opposed to a row or a column."""
    if isinstance(value, list):
        return bool(value) and isinstance(value[0], Mapping)
    return hasattr(value, "columns") and hasattr(value, "shape")
