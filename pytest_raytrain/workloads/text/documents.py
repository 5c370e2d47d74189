"""Documents in Parquet or JSON: generated in the store, or the user's own."""

import contextlib
import functools
import itertools
import logging
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import ray.data

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.storage.images.layout import by_split, first_few
from pytest_raytrain.storage.places import Place
from pytest_raytrain.storage.store import S3Store
from pytest_raytrain.text import plural
from pytest_raytrain.workloads import tables
from pytest_raytrain.workloads.text.document_files import is_json, is_parquet, texts_in

_log = logging.getLogger(__name__)

_DOCUMENTS_A_FILE, _WORDS, _USUAL_WORDS_A_DOCUMENT = 1000, 30_000, 250
_MOST_PATHS = 10_000
_DOCUMENTS_A_BATCH = 256
_SAMPLED = 64
# A file without a text in this many records is a side file, such as the attributes of documents.
_RECORDS_LOOKED_AT = 10_000


@dataclass(frozen=True)
class Documents:
    place: Place
    sizes: dict[str, int]
    """The bytes of each file, by its path."""
    column: str
    is_generated: bool = False

    def dataset(self, least_bytes: int) -> ray.data.Dataset:
        """Returns a dataset that repeats the files as often as it takes to read that much."""
        count = math.ceil(len(self.sizes) * least_bytes / sum(self.sizes.values()))
        paths = list(itertools.islice(itertools.cycle(self.sizes), min(count, _MOST_PATHS)))
        options: dict[str, Any] = {"filesystem": self.place.filesystem, "file_extensions": None}
        if all(map(is_parquet, self.sizes)):
            return ray.data.read_parquet(paths, **options).select_columns([self.column])
        if self.is_generated:
            # This case times Ray's own reader, which refuses much of what real files hold.
            return ray.data.read_json(paths, override_num_blocks=len(paths), **options)
        numbers: Any = ray.data.range(len(paths), override_num_blocks=len(paths))
        documents: ray.data.Dataset = numbers.map_batches(self.read, batch_size=None)
        return documents

    def read(self, numbers: dict[str, np.ndarray]) -> Iterator[pa.Table]:
        """Yields the documents of the files with these numbers, which go round the list."""
        paths = list(self.sizes)
        for number in numbers["id"]:
            texts = texts_in(self.place.filesystem, paths[number % len(paths)], self.column)
            while batch := list(itertools.islice(texts, _DOCUMENTS_A_BATCH)):
                yield pa.table({self.column: pa.array(batch, pa.string())})

    def sample(self) -> list[str]:
        """Returns the first documents of the first file."""
        return _first_texts(self.place, next(iter(self.sizes)), self.column)


def generated(store: S3Store, form: Literal["parquet", "jsonl"], files: int) -> Documents:
    name = f"documents-{form}"
    written = tables.generated(store, name, _table, files=files, rows=_DOCUMENTS_A_FILE, form=form)
    sizes = {path: _size(written.place, path) for path in written.paths}
    return Documents(written.place, sizes, "text", is_generated=True)


def existing(store: S3Store, location: str, files: int, column: str) -> Documents:
    """Returns the first `files` files with documents under a folder or an s3:// prefix."""
    place = Place.parse(location, store)
    names = {path: _name(place, path) for path in tables.data_files(place, "")}
    splits = by_split(names.values())
    held_out = {*splits.get("val", ()), *splits.get("test", ())}
    chosen: dict[str, int] = {}
    passed_over: dict[str, list[str]] = defaultdict(list)
    # Held-out splits come last, and are read only where there are no other documents.
    for path in sorted(names, key=lambda path: names[path] in held_out):
        if not (is_parquet(path) or is_json(path)):
            passed_over["in neither Parquet nor JSON"].append(names[path])
        elif names[path] in held_out and chosen and names[next(iter(chosen))] not in held_out:
            passed_over["of a held-out split"].append(names[path])
        elif len(chosen) == files:
            passed_over[f"beyond files={files}"].append(names[path])
        elif not ((size := _size(place, path)) and _first_texts(place, path, column)):
            passed_over[f"without text in a column {column!r}"].append(names[path])
        else:
            chosen[path] = size
    left_out = "".join(
        f" Passed over: {plural(len(others), 'file')} {reason} ({first_few(others)})."
        for reason, others in passed_over.items()
    )
    if not chosen:
        raise RaytrainError(
            f"There are no documents in Parquet or JSON files under {location}.{left_out} If "
            "their column has another name, give that with --raytrain-set text_column=NAME."
        )
    if passed_over:
        read = f"{plural(len(chosen), 'file')} ({first_few([names[path] for path in chosen])})"
        _log.warning("The documents of %s are read from %s.%s", location, read, left_out)
    return Documents(place, chosen, column)


def _name(place: Place, path: str) -> str:
    return path.removeprefix(f"{place.root}/")


def _size(place: Place, path: str) -> int:
    if (size := place.filesystem.get_file_info(path).size) is None:
        raise RaytrainError(f"{path} is a link to a file that does not exist.")
    return int(size)


def _first_texts(place: Place, path: str, column: str) -> list[str]:
    with contextlib.closing(texts_in(place.filesystem, path, column)) as texts:
        looked_at = itertools.islice(texts, _RECORDS_LOOKED_AT)
        return list(itertools.islice((text for text in looked_at if text is not None), _SAMPLED))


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
