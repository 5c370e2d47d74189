"""How many rows Ray Data's writes wrote. Its `write_` methods return nothing."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pytest_raytrain.ray_compat.feature import Feature

WRITES = Feature("counting the rows that a job writes", write="ray.data:Dataset.write_datasink")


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


def rows_written(report: Any) -> int:
    """A report is a dataset with a row for each write task."""
    if report is None:
        return 0
    blocks = [one for bundle in report.iter_internal_ref_bundles() for one in bundle.block_refs]
    return sum(int(block["num_rows"].sum()) for block in sys.modules["ray"].get(blocks))
