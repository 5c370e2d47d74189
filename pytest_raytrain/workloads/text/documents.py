"""Documents in Parquet or JSON Lines: generated in the store, or the user's own."""

import contextlib
import functools
import itertools
import math
from collections.abc import Generator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.json
import pyarrow.parquet as pq
import ray.data

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.storage.places import Place
from pytest_raytrain.storage.store import S3Store
from pytest_raytrain.workloads import tables

Form = Literal["parquet", "jsonl"]

# The first of these that has documents is read. Beside other data, a .json file only describes it.
_FILE_NAMES: list[tuple[Form, str]] = [
    ("parquet", r"\.parquet"),
    ("jsonl", r"\.(jsonl|ndjson|(jsonl?|ndjson)\.(gz|zst|bz2))$"),
    ("jsonl", r"\.json$"),
]
_DOCUMENTS_A_FILE, _WORDS, _USUAL_WORDS_A_DOCUMENT = 1000, 30_000, 250
_MOST_PATHS = 10_000
# A line must fit in one of the blocks that pyarrow parses.
_JSON_BLOCK_BYTES = 16 * 2**20
_SAMPLED = 64


@dataclass(frozen=True)
class Documents:
    place: Place
    sizes: dict[str, int]
    """The bytes of each file, by its path."""
    form: Form
    column: str

    def dataset(self, least_bytes: int) -> ray.data.Dataset:
        """Returns a dataset that repeats the files as often as it takes to read that much."""
        filesystem = self.place.filesystem
        count = math.ceil(len(self.sizes) * least_bytes / sum(self.sizes.values()))
        paths = list(itertools.islice(itertools.cycle(self.sizes), min(count, _MOST_PATHS)))
        if self.form == "parquet":
            rows = ray.data.read_parquet(paths, filesystem=filesystem, file_extensions=None)
            return rows.select_columns([self.column])
        return ray.data.read_json(
            paths,
            filesystem=filesystem,
            file_extensions=None,
            override_num_blocks=len(paths),
            parse_options=self._only_the_text,
        )

    def sample(self, path: str | None = None) -> list[str]:
        """Returns the first documents of a file, which is the first file by default."""
        path = path or next(iter(self.sizes))
        try:
            with contextlib.closing(self._batches(path)) as batches:
                batch = next(batches, None)
        except (OSError, pa.ArrowException) as error:
            name = "Parquet" if self.form == "parquet" else "JSON Lines (an object a line)"
            raise RaytrainError(f"{path} cannot be read as {name}: {error}") from None
        if batch is None:
            return []
        texts = batch[self.column].drop_null() if self.column in batch.schema.names else None
        if not texts or not isinstance(texts[0].as_py(), str):
            raise RaytrainError(
                f"{path} has no text in a column {self.column!r}. Name the column with "
                "--raytrain-set text_column=NAME."
            )
        return list(texts[:_SAMPLED].to_pylist())

    def _batches(self, path: str) -> Generator[pa.RecordBatch]:
        if self.form == "parquet":
            with pq.ParquetFile(path, filesystem=self.place.filesystem) as file:
                yield from file.iter_batches()
        else:
            options = pyarrow.json.ReadOptions(block_size=_JSON_BLOCK_BYTES)
            with self.place.filesystem.open_input_stream(path) as stream:
                yield from pyarrow.json.open_json(stream, options, self._only_the_text)

    @property
    def _only_the_text(self) -> pyarrow.json.ParseOptions:
        """Other fields often change their type from line to line, which pyarrow would refuse."""
        schema = pa.schema([(self.column, pa.string())])
        return pyarrow.json.ParseOptions(schema, unexpected_field_behavior="ignore")


def generated(store: S3Store, form: Form, files: int) -> Documents:
    name = f"documents-{form}"
    written = tables.generated(store, name, _table, files=files, rows=_DOCUMENTS_A_FILE, form=form)
    return Documents(written.place, _sizes(written.place, written.paths, files), form, "text")


def existing(store: S3Store, location: str, files: int, column: str) -> Documents:
    """Returns the documents of the first `files` files under a folder or an s3:// prefix."""
    place = Place.parse(location, store)
    for form, pattern in _FILE_NAMES:
        sizes = _sizes(place, tables.data_files(place, pattern), files)
        documents = Documents(place, sizes, form, column)
        if with_text := {path: size for path, size in sizes.items() if documents.sample(path)}:
            return replace(documents, sizes=with_text)
    raise RaytrainError(f"There are no documents in Parquet or JSON Lines files under {location}.")


def _sizes(place: Place, paths: list[str], count: int) -> dict[str, int]:
    """Returns the sizes of the first `count` files that are not empty."""
    files = map(place.filesystem.get_file_info, paths)
    return dict(itertools.islice(((file.path, file.size) for file in files if file.size), count))


def _table(number: int, rows: int) -> pa.Table:
    """As in real text, a few words are very common, and a few documents very long."""
    chance, words = np.random.default_rng([7, number]), _vocabulary()
    lengths = np.ceil(chance.lognormal(math.log(_USUAL_WORDS_A_DOCUMENT), 0.8, rows)).astype(int)
    ranks = (len(words) ** chance.random(lengths.sum())).astype(int) - 1
    documents = np.split(words[ranks], np.cumsum(lengths)[:-1])
    return pa.table({"text": [" ".join(document) + "." for document in documents]})


@functools.cache
def _vocabulary() -> np.ndarray:
    """Returns made-up words, of which the first are the commonest and the shortest."""
    chance, letters = np.random.default_rng(7), list("etaoinshrdlcumwfgypb")
    spellings = enumerate(chance.choice(letters, (_WORDS, 12)).tolist(), 2)
    words = ["".join(spelling[: 1 + round(math.log(rank))]) for rank, spelling in spellings]
    return np.array(words, object)
