"""Parquet files for a tabular task: generated in the store, or the user's own."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import ray
from pyarrow import fs

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.storage import external
from pytest_raytrain.storage.store import S3Store, list_objects, split_uri


@dataclass(frozen=True)
class Tables:
    paths: list[str]
    rows: list[int]
    store: S3Store | None
    """None for a disk that every node has."""

    @property
    def filesystem(self) -> fs.FileSystem:
        return self.store.filesystem if self.store else fs.LocalFileSystem()


def generated(
    store: S3Store, name: str, files: int, rows: int, make: Callable[[int, int], pa.Table]
) -> Tables:
    """`make(number, rows)` runs in Ray tasks, once a run for each file under this name."""
    if files < 1 or rows < 1:
        raise RaytrainError(f"Expected 1 or more files of 1 or more rows, not {files} of {rows}.")
    folder = f"tables/{name}-{rows}"
    present = list_objects(store, store.bucket, store.key(folder))
    names = [f"{folder}/{number:06}.parquet" for number in range(files)]
    write: Any = ray.remote(_write)
    ray.get(
        [
            write.remote(store, one, make, number, rows)
            for number, one in enumerate(names)
            if store.key(one) not in present
        ]
    )
    return Tables([store.path(one) for one in names], [rows] * files, store)


def _write(
    store: S3Store, name: str, make: Callable[[int, int], pa.Table], number: int, rows: int
) -> None:
    table = make(number, rows)
    pq.write_table(table, store.path(name), filesystem=store.filesystem, compression="snappy")


def existing(store: S3Store, place: str, files: int, columns: Collection[str]) -> Tables:
    """The first `files` Parquet files under a folder, or under an s3:// prefix in that store."""
    theirs = None
    if place.startswith("s3://"):
        bucket, prefix = split_uri(place)
        theirs = external.located(store, bucket, prefix)
        found = {
            f"{bucket}/{key}": key[len(prefix) :] for key in list_objects(theirs, bucket, prefix)
        }
    else:
        root = Path(place).expanduser().absolute()
        found = {
            str(path): str(path.relative_to(root)) for path in root.rglob("*") if path.is_file()
        }
    paths = sorted(
        path
        for path, name in found.items()
        if ".parquet" in name.rpartition("/")[2].lower()
        and not any(part.startswith((".", "_")) for part in name.split("/"))
    )[:files]
    if not paths:
        raise RaytrainError(f"There are no Parquet files under {place}.")
    filesystem = Tables([], [], theirs).filesystem
    return Tables(paths, [_checked_rows(path, filesystem, columns) for path in paths], theirs)


def _checked_rows(path: str, filesystem: fs.FileSystem, columns: Collection[str]) -> int:
    try:
        metadata = pq.read_metadata(path, filesystem=filesystem)
    except (OSError, pa.ArrowException) as error:
        raise RaytrainError(f"{path} cannot be read as Parquet: {error}") from None
    if missing := [name for name in columns if name not in metadata.schema.names]:
        raise RaytrainError(f"{path} lacks the columns {', '.join(missing)}.")
    return int(metadata.num_rows)
