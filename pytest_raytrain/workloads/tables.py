"""The files of a tabular or text task, which are generated in the store or are the user's own."""

import math
import re
import shutil
import tempfile
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, Literal

import pyarrow as pa
import pyarrow.parquet as pq
import ray
from pyarrow import fs

from pytest_raytrain.cluster.on_node import live_nodes
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.measure.machine import memory_available
from pytest_raytrain.storage.places import Place
from pytest_raytrain.storage.store import S3Store
from pytest_raytrain.text import plural

MakeTable = Callable[[int, int], pa.Table]
"""A function of a file's number and its number of rows, which returns the file's table."""

_SAMPLE_ROWS = 20_000
# Writing a table takes its own memory, and half as much again for the Parquet writer.
_WRITING_FACTOR = 1.5


@dataclass(frozen=True)
class Tables:
    place: Place
    """Where the files lie. If that is a disk, every node must have it."""
    paths: list[str]
    rows: list[int]


def generated(
    store: S3Store,
    name: str,
    make: MakeTable,
    *,
    files: int,
    rows: int,
    form: Literal["parquet", "jsonl"] = "parquet",
) -> Tables:
    """Writes, in Ray tasks, those files that this run has not yet written under that name."""
    if files < 1 or rows < 1:
        raise RaytrainError(f"Expected 1 or more files of 1 or more rows, not {files} of {rows}.")
    place = Place(store.path(f"tables/{name}-{rows}"), store)
    paths = [place.path(f"{number:06}.{form}") for number in range(files)]
    present = set(map(place.path, place.names()))
    if missing := [number for number in range(files) if paths[number] not in present]:
        memory = _check_room(store, make, files=len(missing), rows=rows)
        write: Any = ray.remote(memory=memory)(_write)
        ray.get([write.remote(store, paths[number], make, number, rows) for number in missing])
    return Tables(place, paths, rows=[rows] * files)


def _check_room(store: S3Store, make: MakeTable, *, files: int, rows: int) -> int:
    """Raises if the files would not fit. Returns the memory that it takes to write one."""
    sample, encoded = make(0, min(rows, _SAMPLE_ROWS)), pa.BufferOutputStream()
    pq.write_table(sample, encoded, compression="snappy")
    memory = int(_WRITING_FACTOR * sample.nbytes * rows / len(sample))
    what = f"{plural(files, 'file')} of {rows:,} rows"
    # moto keeps what it is sent in memory.
    room = {"moto": memory_available(), "minio": shutil.disk_usage(tempfile.gettempdir()).free}
    size = encoded.tell() * files * rows / len(sample)
    if size > room.get(store.kind, math.inf):
        raise RaytrainError(
            f"{what} take about {size / 1e9:.0f} GB, and the embedded {store.kind} server has room "
            f"for {room[store.kind] / 1e9:.0f} GB. Lower files or rows_per_file with "
            "--raytrain-set, or use a store of your own."
        )
    if memory > (most := max(node["Resources"].get("memory", 0) for node in live_nodes())):
        raise RaytrainError(
            f"Writing one of {what} takes about {memory / 1e9:.1f} GB of memory, and the largest "
            f"node has {most / 1e9:.1f} GB. Lower rows_per_file with --raytrain-set."
        )
    return memory


def _write(store: S3Store, path: str, make: MakeTable, number: int, rows: int) -> None:
    table = make(number, rows)
    with store.filesystem.open_output_stream(path) as file:
        if path.endswith(".jsonl"):
            file.write(table.to_pandas().to_json(orient="records", lines=True).encode())
        else:
            pq.write_table(table, file, compression="snappy")


def existing(store: S3Store, location: str, files: int, columns: Collection[str]) -> Tables:
    """Returns the first `files` Parquet files under a folder, or under an s3:// prefix."""
    place = Place.parse(location, store)
    paths = data_files(place, r"\.parquet")[:files]
    if not paths:
        raise RaytrainError(f"There are no Parquet files under {location}.")
    filesystem = place.filesystem
    return Tables(place, paths, rows=[_checked_rows(path, filesystem, columns) for path in paths])


def data_files(place: Place, pattern: str) -> list[str]:
    """Returns the sorted paths of the files whose lower-case name matches a regular expression."""
    # Tools keep files such as `_SUCCESS` and `.part.crc` beside the data.
    listed = place.names(hidden=(".", "_"))
    names = [name for name in sorted(listed) if not re.search("(^|/)[._]", name)]
    paths = map(place.path, names)
    return [path for path in paths if re.search(pattern, path.rpartition("/")[2].lower())]


def _checked_rows(path: str, filesystem: fs.FileSystem, columns: Collection[str]) -> int:
    try:
        metadata = pq.read_metadata(path, filesystem=filesystem)
    except (OSError, pa.ArrowException) as error:
        raise RaytrainError(f"{path} cannot be read as Parquet: {error}") from None
    if missing := [name for name in columns if name not in metadata.schema.names]:
        raise RaytrainError(f"{path} lacks the columns {', '.join(missing)}.")
    return int(metadata.num_rows)
