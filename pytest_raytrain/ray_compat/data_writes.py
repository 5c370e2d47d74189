"""How many rows Ray Data's writes wrote. Its `write_` methods return nothing."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

from pytest_raytrain.ray_compat.feature import Feature

WRITES = Feature("counting the rows that a job writes", write="ray.data:Dataset.write_datasink")
BATCHES = Feature(
    "telling a job's rows from its batches", batches="ray.data:DataIterator._iter_batches"
)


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


def rows_written(report: Any) -> int:
    """A report is a dataset with a row for each write task."""
    if report is None:
        return 0
    blocks = [one for bundle in report.iter_internal_ref_bundles() for one in bundle.block_refs]
    return sum(int(block["num_rows"].sum()) for block in sys.modules["ray"].get(blocks))
