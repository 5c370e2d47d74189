"""Counts the rows of a read or a write inside its tasks.

Ray fuses a read with the stages after it, and then reports only what the last of them gave. Of a
write it reports only a summary block for each task.
"""

import threading
import uuid
from collections.abc import Callable, Iterator
from typing import Any

from pytest_raytrain.ray_compat.datasets.mail import MAIL, of_this_job
from pytest_raytrain.ray_compat.feature import Feature, if_told

CountBlock = Callable[[Any], int]

TALLIES = Feature("the rows of reads and writes", blocks="ray.data.block:BlockAccessor.for_block")
# A task that gives many small blocks posts its total only this often.
_POSTING_S = 0.5
# In the listing that a read of files gets, this column describes the parts of each file.
_CHUNKS = "__file_chunk_metadata"


class Tally:
    """The total of one read or write, over all its tasks."""

    def __init__(self, operator: Any, count: CountBlock | None, *, filters: bool) -> None:
        """Takes an operator that Ray has yet to fuse. Without `count`, a block counts by its rows.

        A read of files that `filters` as it reads counts the rows that it goes through.
        """
        column = _CHUNKS if filters else None
        self._prefix, self._lock = of_this_job(f"rows/{uuid.uuid4().hex}"), threading.Lock()
        self._by_task: dict[str, tuple[int, int]] = {}
        self.rows = self.counted = 0
        transform = operator.get_map_transformer().get_transform_fns()[0]
        name = "_fn" if if_told(transform, "_fn") else "_block_fn"
        counting = _counting(getattr(transform, name), count, self._prefix, column)
        setattr(transform, name, counting)

    def update(self, *, is_last: bool = False) -> None:
        with self._lock:
            for key in MAIL.keys(self._prefix):
                task, rows, counted = key.decode().removeprefix(self._prefix).split("/")
                self._note(task, (int(rows), int(counted)))
                if not is_last:
                    MAIL.delete(key)
            if is_last:
                MAIL.delete(self._prefix, del_by_prefix=True)

    def _note(self, task: str, totals: tuple[int, int]) -> None:
        """A task that Ray runs again posts the same totals again, and must count once."""
        before = self._by_task.get(task, (0, 0))
        after = self._by_task[task] = max(before, totals)
        self.rows += after[0] - before[0]
        self.counted += after[1] - before[1]


def _counting(plain: Any, count: CountBlock | None, prefix: str, listing_column: str | None) -> Any:
    """Returns a function that is pickled by value, since a worker need not have this package."""
    posting_s = _POSTING_S
    put_name, accessor_name = MAIL.names["put"], TALLIES.names["blocks"]

    def counting(blocks: Any, context: Any, *more: Any) -> Iterator[Any]:
        import contextlib
        import pkgutil
        import time

        import ray

        rows = counted = 0
        posted_rows, posted_at = None, -posting_s

        def post() -> None:
            nonlocal posted_rows, posted_at
            posted_at = time.monotonic()
            # A shuffle's tasks share one index, and a thread of an actor has no task's id.
            task = f"{getattr(context, 'task_idx', '')}-{ray.get_runtime_context().get_task_id()}"
            with contextlib.suppress(Exception):  # The user's task is not to fail for our figure.
                put = pkgutil.resolve_name(put_name)
                put(f"{prefix}{task}/{rows}/{counted}", b"")
                posted_rows = rows

        listings = list(blocks) if listing_column else []
        blocks = iter(listings) if listing_column else blocks
        accessor = pkgutil.resolve_name(accessor_name)
        for block in plain(blocks, context, *more):
            size = accessor(block).num_rows()
            rows += size
            # A block that a filter has emptied may have lost its columns.
            counted += count(block) if count and size else size
            if time.monotonic() - posted_at >= posting_s:
                post()
            yield block
        with contextlib.suppress(LookupError, TypeError):  # Only Parquet's listing has its rows.
            chunks = [chunk for part in listings for chunk in part[listing_column].to_pylist()]
            rows = max(rows, sum(chunk["num_rows"] for chunk in chunks))
        if rows != posted_rows:
            post()

    return counting
