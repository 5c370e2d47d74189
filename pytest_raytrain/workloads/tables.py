"""Parquet files for a tabular task: generated in the store, or the user's own."""

import math
import shutil
import tempfile
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa
import pyarrow.parquet as pq
import ray
from pyarrow import fs

from pytest_raytrain.cluster.on_node import live_nodes
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.measure.machine import memory_available
from pytest_raytrain.storage import external
from pytest_raytrain.storage.store import S3Store, list_objects, split_uri
from pytest_raytrain.text import plural

_SAMPLE_ROWS = 20_000
# The table, and what the Parquet writer holds of it.
_COPIES = 1.5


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
    store: S3Store,
    name: str,
    files: int,
    rows: int,
    make: Callable[[int, int], pa.Table],
    form: Literal["parquet", "jsonl"] = "parquet",
) -> Tables:
    """`make(number, rows)` runs in Ray tasks, once a run for each file under this name."""
    if files < 1 or rows < 1:
        raise RaytrainError(f"Expected 1 or more files of 1 or more rows, not {files} of {rows}.")
    folder = f"tables/{name}-{rows}"
    present = list_objects(store, store.bucket, store.key(folder))
    names = [f"{folder}/{number:06}.{form}" for number in range(files)]
    if missing := {n: one for n, one in enumerate(names) if store.key(one) not in present}:
        write: Any = ray.remote(memory=_check_room(store, len(missing), rows, make))(_write)
        ray.get([write.remote(store, one, make, number, rows) for number, one in missing.items()])
    return Tables([store.path(one) for one in names], [rows] * files, store)


def _check_room(store: S3Store, files: int, rows: int, make: Callable[[int, int], pa.Table]) -> int:
    """Before any file is made. Returns the memory that it takes to write one."""
    sample, encoded = make(0, min(rows, _SAMPLE_ROWS)), pa.BufferOutputStream()
    pq.write_table(sample, encoded, compression="snappy")
    memory = int(_COPIES * sample.nbytes * rows / len(sample))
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


def _write(
    store: S3Store, name: str, make: Callable[[int, int], pa.Table], number: int, rows: int
) -> None:
    table = make(number, rows)
    with store.filesystem.open_output_stream(store.path(name)) as file:
        if name.endswith(".jsonl"):
            file.write(table.to_pandas().to_json(orient="records", lines=True).encode())
        else:
            pq.write_table(table, file, compression="snappy")


def existing(store: S3Store, place: str, files: int, columns: Collection[str]) -> Tables:
    """The first `files` Parquet files under a folder, or under an s3:// prefix in that store."""
    sizes, theirs = files_under(store, place)
    paths = [path for path in sizes if ".parquet" in path.rpartition("/")[2].lower()][:files]
    if not paths:
        raise RaytrainError(f"There are no Parquet files under {place}.")
    filesystem = Tables([], [], theirs).filesystem
    return Tables(paths, [_checked_rows(path, filesystem, columns) for path in paths], theirs)


def files_under(store: S3Store, place: str) -> tuple[dict[str, int], S3Store | None]:
    """Their sizes in the order of their paths, and their store. `place` may also be one file.

    Those that tools keep beside the data, whose names begin with a dot or `_`, are left out.
    """
    theirs = None
    if place.startswith("s3://"):
        bucket, prefix = split_uri(place)
        theirs, root = external.located(store, bucket, prefix), f"{bucket}/{prefix}"
        found = {f"{bucket}/{key}": n for key, n in list_objects(theirs, bucket, prefix).items()}
        if not found and (file := theirs.filesystem.get_file_info(root)).is_file:
            found = {root: file.size}
    else:
        top = Path(place).expanduser().absolute()
        root, paths = str(top), [top, *top.rglob("*")]
        found = {str(path): path.stat().st_size for path in paths if path.is_file()}
    names = {path: path.removeprefix(root).split("/") for path in sorted(found)}
    shown = [path for path in names if not any(n.startswith((".", "_")) for n in names[path])]
    return {path: found[path] for path in shown}, theirs


def _checked_rows(path: str, filesystem: fs.FileSystem, columns: Collection[str]) -> int:
    try:
        metadata = pq.read_metadata(path, filesystem=filesystem)
    except (OSError, pa.ArrowException) as error:
        raise RaytrainError(f"{path} cannot be read as Parquet: {error}") from None
    if missing := [name for name in columns if name not in metadata.schema.names]:
        raise RaytrainError(f"{path} lacks the columns {', '.join(missing)}.")
    return int(metadata.num_rows)
