"""How many rows Ray Data's writes wrote. Its `write_` methods return nothing."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.ray_compat.feature import Feature

CountBlock = Callable[[Any], int]

WRITES = Feature("counting the rows that a job writes", write="ray.data:Dataset.write_datasink")
REPORTS = Feature(
    "count= for a job",
    make="ray.data._internal.planner.plan_write_op:generate_collect_write_stats_fn",
)
BATCHES = Feature(
    "telling a job's rows from its batches", batches="ray.data:DataIterator._iter_batches"
)
_COUNTED = "raytrain_count"


@contextmanager
def hearing_writes() -> Iterator[list[Any]]:
    """The list gains a report for each write that this process makes."""
    reports: list[Any] = []

    def write(plain: Any, dataset: Any, *args: Any, **kwargs: Any) -> None:
        earlier = getattr(dataset, "_write_ds", None)
        plain(dataset, *args, **kwargs)
        # It stays as it was if the write is skipped, because its folder exists.
        report = getattr(dataset, "_write_ds", None)
        reports.append(None if report is earlier else report)

    with WRITES.around("write", write):
        yield reports


def counting_in_write_tasks(count: CountBlock | None) -> AbstractContextManager[Any]:
    """Meanwhile each write task's report also has that count of the blocks that it wrote."""

    return REPORTS.around("make", partial(_counting_transform, count)) if count else nullcontext()


def _counting_transform(count: CountBlock, make: Any) -> Any:
    transform = make()
    # The second name is Ray 2.55's.
    name = "_fn" if hasattr(transform, "_fn") else "_block_fn"
    setattr(transform, name, partial(_report_with_count, getattr(transform, name), count))
    return transform


def _report_with_count(
    report: Any, count: CountBlock, blocks: Iterable[Any], context: object
) -> Iterator[Any]:
    written = list(blocks)
    (frame,) = report(written, context)
    yield frame.assign(**{_COUNTED: sum(map(count, written))})


def as_batch(block: Any) -> Any:
    """As `map_batches` gets it by default: a dict of NumPy arrays."""
    return sys.modules["ray.data.block"].BlockAccessor.for_block(block).to_batch_format("numpy")


def hearing_batches(
    follow: Callable[[Iterator[Any]], Iterator[Any]],
) -> AbstractContextManager[Any]:
    """Each iteration over a dataset in this process goes through `follow`."""

    def heard(begin: Callable[[], Iterator[Any]]) -> Iterator[Any]:
        return follow(begin())

    def batches(plain: Any, iterator: Any, **options: Any) -> Any:
        iterable = plain(iterator, **options)
        iterable.iterator_gen = partial(heard, iterable.iterator_gen)
        return iterable

    return BATCHES.around("batches", batches)


def rows_written(report: Any, *, counted: bool = False) -> int:
    """A report is a dataset with a row for each write task."""
    bundles = () if report is None else report.iter_internal_ref_bundles()
    return sum(written_in(bundle, counted=counted) for bundle in bundles)


def written_in(bundle: Any, *, counted: bool) -> int:
    """For a part of a report. It is `counted` if it was made under `counting_in_write_tasks`."""
    frames, column = sys.modules["ray"].get(bundle.block_refs), "num_rows"
    if counted:
        column = _COUNTED
        if any(column not in frame for frame in frames):
            raise RaytrainError(
                "count= cannot see what this write writes, as with Ray Data's checkpoints."
            )
    return sum(int(frame[column].sum()) for frame in frames)
