"""Times one Ray Data job, and takes its rows as Ray Data counted them."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from numbers import Integral
from typing import Any, Literal

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.measure.batches import TimedPass, time_call
from pytest_raytrain.measure.executions import source_rows
from pytest_raytrain.measure.lazy import lazy_part
from pytest_raytrain.measure.rows import rows_in, size
from pytest_raytrain.ray_compat.datasets.batches import BATCHES, following_batches, is_a_count
from pytest_raytrain.ray_compat.datasets.dataset_run import Sighting
from pytest_raytrain.ray_compat.datasets.observer import CALLBACKS
from pytest_raytrain.ray_compat.datasets.sightings import sighting_datasets
from pytest_raytrain.ray_compat.datasets.tallies import CountBlock
from pytest_raytrain.ray_compat.datasets.writes import as_batch

INPUT = "input"
Count = Callable[[Any], int] | int | Literal["input"] | None
"""A job counts by a function of each batch that it gives, by a number, or by its input."""

_LOOKED_AT = 5
# A job whose output is under this part of its input is hardly described by the rate of its output.
_FAR_FEWER = 0.1
_BY_INPUT = 'count="input" rates it by the rows that its sources give'
UNTOLD = "This release of Ray does not tell the job's rows; see the warning."


def check_connected() -> None:
    if "ray.data" not in sys.modules or not sys.modules["ray"].is_initialized():
        raise RaytrainError(
            "throughput.job needs a cluster, and starts none. "
            "Add ray_cluster to the test's arguments."
        )


def check_count(count: object) -> None:
    is_number = isinstance(count, Integral) and int(count) > 0
    if not (count is None or callable(count) or is_number or is_by_input(count)):
        raise RaytrainError(
            'A job\'s count= is "input", a function of a batch that it writes, or the number of '
            f"its input rows; not {count!r:.80}."
        )


def is_by_input(count: object) -> bool:
    return isinstance(count, str) and count == INPUT


def block_counter(count: Count) -> CountBlock | None:
    return partial(_count_block, count) if callable(count) else None


def _count_block(count: Callable[[Any], int], block: Any) -> int:
    return rows_in(as_batch(block), count)


def time_job(fn: Callable[[], object], count: Count = None) -> TimedPass:
    check_connected()

    def run() -> object:
        returned = fn()
        # A dataset does nothing until it is asked to.
        return returned if has_writes(sightings.here()) else _with_datasets_run(returned)

    def rows_of(returned: Any) -> int:
        here = sightings.here()
        if not CALLBACKS.works or not BATCHES.works:
            raise RaytrainError(UNTOLD)
        if is_by_input(count):
            return input_rows([*here, *sightings.elsewhere()])
        if has_writes(here):
            return as_counted(written_rows(here), count)
        if callable(count):
            return _counted_in(returned, count)
        if drawn.counts and not drawn.every and _is_numbers(returned):
            raise _holds_no_rows(returned)
        return as_counted(_rows_in(returned, drawn.every), count)

    with sighting_datasets(block_counter(count)) as sightings, counting_drawn_rows() as drawn:
        timed = time_call(run, rows_of)
    return replace(timed, remark=None if count else remark_on_rows(sightings.here()))


def has_writes(sightings: Sequence[Sighting]) -> bool:
    return any(sighting.writes for sighting in sightings)


def written_rows(sightings: Sequence[Sighting]) -> int:
    written = [sighting.written for sighting in sightings if sighting.writes]
    if None in written:
        raise RaytrainError(UNTOLD)
    return sum(filter(None, written))


def input_rows(sightings: Sequence[Sighting]) -> int:
    if (rows := source_rows(sightings)) is None:
        raise RaytrainError(UNTOLD)
    if round(rows) == 0:
        raise RaytrainError(
            'count="input" counts the rows that the sources of a job give, and none gave any. A '
            "dataset that was materialised before the job is no source: pass its rows as count=."
        )
    return round(rows)


def as_counted(rows: int, count: Count) -> int:
    """A job that has stopped giving any rows is not to pass with the number that it was told."""
    return int(count) if rows and isinstance(count, Integral) else rows


def remark_on_rows(sightings: Sequence[Sighting]) -> str | None:
    """Returns a warning if the job is rated by written rows that are far fewer than it read."""
    read = round(source_rows(sightings) or 0)
    written = sum(sighting.execution.rows_out or 0 for sighting in sightings if sighting.writes)
    if not 0 < written < _FAR_FEWER * read:
        return None
    return f"it reads {read:,} rows, and is rated by the {written:,} that it writes; {_BY_INPUT}"


def _counted_in(returned: Any, count: Callable[[Any], int]) -> int:
    if is_dataset(returned):
        return sum(rows_in(batch, count) for batch in returned.iter_batches(batch_size=None))
    if _holds_datasets(returned):
        return sum(_counted_in(part, count) for part in _parts(returned))
    return rows_in(returned, count)


@dataclass
class Drawn:
    """The batches that this process drew from Ray Data, as a count for each number of rows."""

    every: Counter[int] = field(default_factory=Counter)
    in_whole_passes: Counter[int] = field(default_factory=Counter)
    """This leaves out a look at the first rows, as by `take` or `show`."""
    counts: int = 0
    """This counts the calls of `count()`, whose answers are no rows."""

    def follow(self, begin: Callable[[], Iterator[Any]]) -> Iterator[Any]:
        of_this_pass: Counter[int] = Counter()
        for batch in begin():
            if is_a_count(batch):
                self.counts += 1
            else:
                rows = _size_or_zero(batch)
                of_this_pass[rows] += 1
                self.every[rows] += 1
            yield batch
        self.in_whole_passes.update(of_this_pass)


@contextmanager
def counting_drawn_rows() -> Iterator[Drawn]:
    drawn = Drawn()
    with following_batches(lambda _: drawn.follow):
        yield drawn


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
        if len(value) <= drawn.total():
            sizes = Counter(map(_size_or_zero, value))
            if 0 not in sizes and sizes <= drawn:
                return sum(sizes.elements())
        return len(value)
    try:
        return size(value)
    except RaytrainError:
        raise _holds_no_rows(value) from None


def _is_numbers(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(part, Integral) for part in value)


def _holds_no_rows(value: object) -> RaytrainError:
    return RaytrainError(
        f"The job wrote nothing through Ray Data, and returned {value!r:.60}, which holds no rows. "
        f"Return its Dataset or its rows, or else {_BY_INPUT}. To count them yourself, use "
        "throughput(fn)."
    )


def _is_a_result(value: object) -> bool:
    """Tells a frame, a table or a list of rows from a row or a column."""
    if isinstance(value, list):
        return bool(value) and isinstance(value[0], Mapping)
    return hasattr(value, "columns") and hasattr(value, "shape")
