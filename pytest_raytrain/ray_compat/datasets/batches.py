"""Follows the batches that this process draws from Ray Data."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

from pytest_raytrain.process.importing import once_imported
from pytest_raytrain.ray_compat.data_loaders import Follow
from pytest_raytrain.ray_compat.feature import Feature

ITERATE = "ray.data.iterator:DataIterator._iter_batches"
BATCHES = Feature(
    "counting the batches that are drawn from Ray Data",
    iterate=ITERATE,
    count_column="ray.data._internal.logical.operators.count_operator:Count.COLUMN_NAME",
)


def following_batches(follow_of: Callable[[Any], Follow | None]) -> AbstractContextManager[None]:
    """Each pass over one of Ray Data's iterators is followed as `follow_of(iterator)` says."""

    def iterate(plain: Any, iterator: Any, **options: Any) -> Any:
        iterable = plain(iterator, **options)
        begin = iterable.iterator_gen

        def begin_pass() -> Iterator[Any]:
            follow = follow_of(iterator)
            batches: Iterator[Any] = follow(begin) if follow else begin()
            return batches

        iterable.iterator_gen = begin_pass
        return iterable

    return once_imported("ray.data", lambda: BATCHES.around("iterate", iterate))


def is_a_count(batch: object) -> bool:
    """`Dataset.count` draws its answer as a batch of one row."""
    return isinstance(batch, dict) and BATCHES.available and BATCHES.count_column in batch
