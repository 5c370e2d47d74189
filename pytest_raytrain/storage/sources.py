"""Reading labelled images from class folders or from Parquet."""

import hashlib
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.storage import layout
from pytest_raytrain.storage.places import Place


@dataclass(frozen=True)
class SourceImage:
    origin: str
    """For messages."""
    label: str
    read: Callable[[], bytes]


@dataclass(frozen=True)
class Source:
    classes: dict[str, int]
    splits: dict[str, Iterator[SourceImage]]


def read_source(place: Place, count: int) -> Source:
    """Up to `count` images of each split, and the same ones every time."""
    names = place.names()
    if names == [""]:
        return _from_parquet(place, {"train": names}, count)
    folders, tables = layout.class_folders(names), layout.parquet_files(names)
    # Beside class folders, Parquet is an index. Beside Parquet, a picture or two is a read-me's.
    if tables and (not folders or all(_has_images(place, files[0]) for files in tables.values())):
        return _from_parquet(place, tables, count)
    if not folders:
        raise RaytrainError(
            f"Found no images among the {len(names):,} files in {place.describe()}. Expected "
            "CLASS/FILE.jpg, SPLIT/CLASS/FILE.jpg, or Parquet files with `image` and `label`."
        )
    labels = sorted({label for files in folders.values() for label in files.values()})
    return Source(
        classes={label: number for number, label in enumerate(labels)},
        splits={split: _sample(place, files, count) for split, files in folders.items()},
    )


def _sample(place: Place, files: dict[str, str], count: int) -> Iterator[SourceImage]:
    # In the order of a hash, since the first thousand of ImageNet are all one class.
    for name in sorted(files, key=lambda name: hashlib.sha256(os.fsencode(name)).digest())[:count]:
        yield SourceImage(place.describe(name), files[name], partial(place.read, name))


@contextmanager
def _parquet(place: Place, name: str) -> Iterator[Any]:
    try:
        with place.open(name) as file:
            yield pq.ParquetFile(file)
    except (OSError, pa.ArrowException) as error:
        raise RaytrainError(f"Could not read {place.describe(name)} as Parquet: {error}") from None


def _has_images(place: Place, name: str) -> bool:
    with _parquet(place, name) as table:
        schema = table.schema_arrow
        return "image" in schema.names and _holds_bytes(schema.field("image").type)


def _holds_bytes(kind: Any) -> bool:
    if pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0:
        kind = kind.field("bytes").type
    return str(kind) in ("binary", "large_binary", "binary_view")


def _from_parquet(place: Place, tables: dict[str, list[str]], count: int) -> Source:
    labels = {
        label for files in tables.values() for name in files for label in _labels(place, name)
    }
    if not labels:
        raise RaytrainError(f"The Parquet files in {place.describe()} have no rows.")
    if all(isinstance(label, int) for label in labels):
        classes = {str(label): int(label) for label in sorted(labels)}
    else:
        classes = {label: number for number, label in enumerate(sorted(set(map(str, labels))))}
    splits = {
        split: itertools.islice(_rows(place, files), count) for split, files in tables.items()
    }
    return Source(classes, dict(splits))


def _labels(place: Place, name: str) -> set[int | str]:
    where = place.describe(name)
    with _parquet(place, name) as table:
        schema = table.schema_arrow
        for column in ("image", "label"):
            if column not in schema.names:
                raise RaytrainError(
                    f"{where} has no column `{column}`. Its columns: {', '.join(schema.names)}."
                )
        if not _holds_bytes(kind := schema.field("image").type):
            raise RaytrainError(
                f"The column `image` of {where} holds {kind}, not bytes or {{bytes, path}}."
            )
        labels = table.read(columns=["label"])["label"].to_pylist()
    for row, label in enumerate(labels):
        if type(label) not in (int, str):
            raise RaytrainError(
                f"The `label` in row {row} of {where} is {label!r:.40}, not a string or an integer."
            )
    return set(labels)


def _rows(place: Place, files: Sequence[str]) -> Iterator[SourceImage]:
    for name in files:
        with _parquet(place, name) as table:
            batches = table.iter_batches(batch_size=64, columns=["image", "label"])
            for number, row in enumerate(row for batch in batches for row in batch.to_pylist()):
                origin, data = f"in row {number} of {place.describe(name)}", row["image"]
                if isinstance(data, dict):
                    origin += f" ({data['path']})" if data.get("path") else ""
                    data = data["bytes"]
                yield SourceImage(origin, str(row["label"]), partial(bytes, data or b""))
