"""Shuffling Parquet files afresh for every epoch."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import ray.data

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.workloads.tables import Tables

# One window is being consumed while the next is read.
_WINDOWS_AT_ONCE = 2
_CHUNK_ROWS = 65_536
_VALUE_BYTES = 8
# This is room for a few of Ray's blocks.
_LEAST_READ_AHEAD = 512 * 2**20


def shuffled(tables: Tables, columns: Sequence[str], windows: int) -> ray.data.Dataset:
    """Deals the files into windows afresh for every epoch, and shuffles each window's rows."""
    if not 1 <= windows <= len(tables.paths):
        raise RaytrainError(
            f"windows must be from 1 to the {len(tables.paths)} files, not {windows}."
        )
    if windows == 1:
        whole = ray.data.read_parquet(tables.paths, filesystem=tables.place.filesystem)
        return whole.select_columns(list(columns)).random_shuffle()
    # A union of shuffled datasets would read them all at once. A task for each window does not.
    deal: Any = _deal
    read: Any = _read_window
    return (
        ray.data.range(1)
        .flat_map(deal, fn_args=(len(tables.paths), windows))
        .repartition(windows)
        .map_batches(
            read,
            batch_size=1,
            fn_args=(tables, list(columns)),
            compute=ray.data.TaskPoolStrategy(size=_WINDOWS_AT_ONCE),
        )
    )


def read_ahead_bytes(tables: Tables, columns: Sequence[str], windows: int) -> int | None:
    """Without a limit, a slow consumer lets finished windows fill half of the object store."""
    if windows <= 1:
        return None
    window = sum(tables.rows) * len(columns) * _VALUE_BYTES // windows
    return max(_WINDOWS_AT_ONCE * window, _LEAST_READ_AHEAD)


def _deal(_: object, files: int, windows: int) -> list[dict[str, Any]]:
    """Returns each window's files, and a seed, so that a window that is read again is the same."""
    chance = np.random.default_rng()
    return [
        {"files": hand.tolist(), "seed": int(chance.integers(2**63))}
        for hand in np.array_split(chance.permutation(files), windows)
    ]


def _read_window(batch: dict[str, Any], tables: Tables, columns: list[str]) -> Iterator[pa.Table]:
    paths = [tables.paths[number] for number in batch["files"][0]]
    filesystem = tables.place.filesystem
    table = pq.read_table(paths, columns=columns, filesystem=filesystem).combine_chunks()
    order = np.random.default_rng(batch["seed"][0]).permutation(len(table))
    for start in range(0, len(order), _CHUNK_ROWS):
        yield table.take(order[start : start + _CHUNK_ROWS])
