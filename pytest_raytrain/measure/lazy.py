"""Tells a result from a promise of one, whose work a timing would miss."""

import concurrent.futures
import inspect
from collections.abc import Iterator, Mapping

_DATASET = "ray.data.dataset.Dataset"
# These go by the name of the class or of a base, so that no library need be imported.
_LAZY_CLASSES = {
    _DATASET: "a Ray dataset that has not run",
    "ray.data.iterator.DataIterator": "an iterator",
    "ray.data.iterator._IterableFromIterator": "an iterator",
    "ray.data.grouped_data.GroupedData": "a Ray dataset that has not run",
    "torch.utils.data.dataloader.DataLoader": "a DataLoader",
    "polars.lazyframe.frame.LazyFrame": "a lazy frame",
    "dask.base.DaskMethodsMixin": "a Dask collection",
    "pyspark.sql.dataframe.DataFrame": "a lazy frame",
}
_LAZY_ITERATORS = (map, filter, zip, enumerate)
_LOOKED_AT = 100


def lazy_part(value: object) -> str | None:
    """Returns words for what in this value has yet to do its work, or None."""
    if isinstance(value, list | tuple | dict):
        parts = list(value.values() if isinstance(value, Mapping) else value)[:_LOOKED_AT]
        return next(filter(None, map(_lazy, parts)), None)
    return _lazy(value)


def is_a_dataset(value: object) -> bool:
    return _DATASET in _classes_of(value)


def _classes_of(value: object) -> list[str]:
    return [f"{kind.__module__}.{kind.__name__}" for kind in type(value).__mro__]


def _lazy(value: object) -> str | None:
    classes = _classes_of(value)
    if inspect.iscoroutine(value) or inspect.isasyncgen(value):
        return "a coroutine"
    if isinstance(value, concurrent.futures.Future) or inspect.isawaitable(value):
        return "a future"
    if inspect.isgenerator(value):
        return "a generator" if inspect.getgeneratorstate(value) == inspect.GEN_CREATED else None
    is_stream = classes[0].startswith(("itertools.", "ray.", "multiprocessing."))
    if isinstance(value, _LAZY_ITERATORS) or (is_stream and isinstance(value, Iterator)):
        return "an iterator"
    if "ray.data.dataset.MaterializedDataset" in classes:
        return None
    return next((_LAZY_CLASSES[name] for name in classes if name in _LAZY_CLASSES), None)
