"""Rows that are shaped like Criteo's, and their preprocessing."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import ray
import ray.data
from numpy.typing import NDArray
from pandas.util import hash_array

from pytest_raytrain.workloads.tables import Tables

CARDINALITIES = (
    *(45833188, 36746, 17245, 7413, 20243, 3, 7114, 1441, 62, 29275261, 1572176, 345138, 10),
    *(2209, 11267, 128, 4, 974, 14, 48937457, 11316796, 40094537, 452104, 12606, 104, 35),
)
DENSE = [f"int_{number}" for number in range(13)]
SPARSE = [f"cat_{number}" for number in range(len(CARDINALITIES))]
COLUMNS = ["label", *DENSE, *SPARSE]
_LEAST_SEEN = 3
_NULL_SHARE = 0.1

Vocabulary = NDArray[np.uint64]
"""The sorted hashes of a column's frequent categories."""


def table(number: int, rows: int) -> pa.Table:
    """Returns skewed counts and categories with nulls, and a label that `int_0` predicts."""
    chance = np.random.default_rng([7, number])

    def skewed(top: int) -> NDArray[np.int64]:
        return (float(top) ** chance.random(rows)).astype(np.int64) - 1

    def with_nulls(values: Any) -> pa.Array:
        return pa.array(values, mask=chance.random(rows) < _NULL_SHARE)

    counts = {name: skewed(10_000) for name in DENSE}
    clicked = chance.random(rows) < np.where(counts[DENSE[0]] > 100, 0.8, 0.05)
    categories = {
        name: np.char.mod("%08x", skewed(top) * 2654435761 % 2**32)
        for name, top in zip(SPARSE, CARDINALITIES, strict=True)
    }
    columns = {name: with_nulls(values) for name, values in (counts | categories).items()}
    return pa.table({"label": clicked.astype(np.int32), **columns})


def vocabulary(tables: Tables, column: str) -> Vocabulary:
    """Counts a column's categories, one file at a time. A null is a category like any other."""
    seen: Vocabulary = np.empty(0, np.uint64)
    counts: NDArray[Any] = np.empty(0)
    for path in tables.paths:
        table = pq.read_table(path, columns=[column], filesystem=tables.place.filesystem)
        hashes = _hashes(table[column])
        seen, places = np.unique(np.concatenate([seen, hashes]), return_inverse=True)
        counts = np.bincount(places, np.concatenate([counts, np.ones(len(hashes))]))
    return seen[counts >= _LEAST_SEEN]


def preprocess(batch: pa.Table, vocabularies: Sequence[Vocabulary]) -> dict[str, NDArray[Any]]:
    """Dense values become log(x + 3). Index 0 is for rare categories, and the rest count from 1."""
    counts = np.stack([batch[name].fill_null(0).to_numpy() for name in DENSE], axis=1)
    indices = []
    for name, known in zip(SPARSE, vocabularies, strict=True):
        hashes = _hashes(batch[name])
        after = np.searchsorted(known, hashes, side="right")
        is_known = known[after - 1] == hashes if len(known) else False
        indices.append(np.where(is_known, after, 0))
    return {
        # Criteo's counts go down to -2, and the odd one further.
        "dense": np.log(np.maximum(counts + 3, 1)).astype(np.float32),
        "sparse": np.stack(indices, axis=1),
        "label": batch["label"].to_numpy().astype(np.float32),
    }


def vocabularies_of(tables: Tables) -> list[Any]:
    """Makes the vocabularies in tasks. Returns references, so that none passes the driver."""
    count: Any = ray.remote(vocabulary)
    references = [count.remote(tables, name) for name in SPARSE]
    ray.wait(references, num_returns=len(references), fetch_local=False)
    return references


def dataset(tables: Tables, references: list[Any]) -> ray.data.Dataset:
    prepare: Any = lambda batch: preprocess(batch, ray.get(references))  # noqa: E731
    rows = ray.data.read_parquet(tables.paths, filesystem=tables.place.filesystem)
    return rows.select_columns(COLUMNS).map_batches(
        prepare, batch_size=None, batch_format="pyarrow"
    )


def _hashes(column: pa.ChunkedArray) -> Vocabulary:
    text = pc.cast(column, pa.string()).fill_null("").to_numpy()
    hashes: Vocabulary = hash_array(text)
    return hashes
