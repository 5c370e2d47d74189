"""One timed Ray Data job, with its rows as Ray Data counted them."""

import sys
from collections.abc import Callable
from typing import Any

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.measure.batches import TimedPass, time_call
from pytest_raytrain.measure.rows import size
from pytest_raytrain.ray_compat.data_writes import hearing_writes, rows_written


def time_job(fn: Callable[[], object]) -> TimedPass:
    if "ray.data" not in sys.modules or not sys.modules["ray"].is_initialized():
        raise RaytrainError(
            "throughput.job needs a cluster, and starts none. "
            "Add ray_cluster to the test's arguments."
        )
    dataset = sys.modules["ray.data"].Dataset

    def run() -> object:
        returned: Any = fn()
        # A dataset does nothing until it is asked to.
        is_result = isinstance(returned, dataset) and not writes
        return returned.materialize() if is_result else returned

    def rows_of(returned: Any) -> int:
        if writes:
            return sum(map(rows_written, writes))
        if isinstance(returned, dataset):
            return int(returned.count())
        return _rows_in(returned)

    with hearing_writes() as writes:
        return time_call(run, rows_of)


def _rows_in(returned: object) -> int:
    if isinstance(returned, list):  # From take_all.
        return len(returned)
    try:
        return size(returned)
    except RaytrainError:
        raise RaytrainError(
            f"The job wrote nothing through Ray Data, and returned {returned!r:.60}, which holds "
            "no rows. Return its Dataset, or its rows. To count them yourself, use throughput(fn)."
        ) from None
