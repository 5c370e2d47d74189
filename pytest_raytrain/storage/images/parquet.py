"""Reading labelled images from Parquet, in whichever columns they are."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.storage.corpus import SPLITS
from pytest_raytrain.storage.images import layout
from pytest_raytrain.storage.images.source import Choices, Source, SourceImage, check_unreadable
from pytest_raytrain.storage.places import Place, UnreadableError

Label = int | str

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def has_images(place: Place, files: Sequence[str], column: str | None) -> bool:
    """Tells whether the first readable file has bytes in that column, or (for None) in any."""
    for name in files:
        with suppress(UnreadableError), _open(place, name) as table:
            fields = (field for field in table.schema_arrow if column in (None, field.name))
            return any(_holds_bytes(field.type) for field in fields)
    return False


def from_parquet(
    place: Place, tables: dict[str, list[str]], choices: Choices, *, passed_over: list[str]
) -> Source:
    """Finds the images in `tables`, which holds the names of each split's files."""
    schemas, unreadable = {}, []
    for name in (name for split in SPLITS for name in tables.get(split, ())):
        try:
            with _open(place, name) as table:
                schemas[name] = table.schema_arrow
        except UnreadableError as error:
            unreadable.append(str(error))
    check_unreadable(unreadable, readable=len(schemas))
    reader = _choose_reader(place, schemas, choices)
    tables = {split: [name for name in files if name in schemas] for split, files in tables.items()}
    rows = {
        split: Counter(label for name in files for label in reader.labels(name))
        for split, files in tables.items()
    }
    if not (labels := {label for rows_by_label in rows.values() for label in rows_by_label}):
        raise RaytrainError(f"The Parquet files in {place.describe()} have no rows.")
    if all(isinstance(label, int) for label in labels):
        classes = {str(label): int(label) for label in sorted(labels)}
    else:
        classes = {label: number for number, label in enumerate(sorted(set(map(str, labels))))}
    label_source = "folders" if reader.folder_labels else f"`{reader.label_column}`"
    return Source(
        classes=classes,
        splits={split: reader.sample(files) for split, files in tables.items()},
        sizes={split: rows[split].total() for split in rows if rows[split]},
        form=f"Parquet's `{reader.image_column}` and {label_source}",
        passed_over=passed_over,
        unreadable=unreadable,
    )


@dataclass(frozen=True)
class _Reader:
    place: Place
    image_column: str
    label_column: str
    folder_labels: Mapping[str, Label]
    """The label of each file that takes it from a folder's name."""

    def labels(self, name: str) -> list[Label]:
        """Returns the label of each row of a file, and checks the file's columns."""
        where, needed = self.place.describe(name), self._columns(name)
        with _open(self.place, name) as table:
            schema = table.schema_arrow
            for role, column in needed.items():
                if column not in schema.names:
                    known = [*schema.names, *layout.partitions(name)]
                    raise RaytrainError(
                        f"{where} has no column `{column}`. Its columns: {', '.join(known)}. "
                        f"Name the right one with --raytrain-set parquet_{role}=NAME."
                    )
            if not _holds_bytes(kind := schema.field(self.image_column).type):
                raise RaytrainError(
                    f"The column `{self.image_column}` of {where} holds {kind}, "
                    "not bytes or {bytes, path}."
                )
            if name in self.folder_labels:
                return [self.folder_labels[name]] * int(table.metadata.num_rows)
            labels: list[Label] = table.read([self.label_column])[self.label_column].to_pylist()
        for row, label in enumerate(labels):
            if type(label) not in (int, str):
                raise RaytrainError(
                    f"The `{self.label_column}` in row {row} of {where} is {label!r:.40}, "
                    "not a string or an integer."
                )
        return labels

    def sample(self, files: Sequence[str]) -> Iterator[SourceImage]:
        """Yields the images in order. Where each class has its own files, classes take turns."""
        by_label = defaultdict(list)
        for name in files:
            by_label[self.folder_labels.get(name)].append(self._images(name))
        streams = [itertools.chain(*of_files) for of_files in by_label.values()]
        return (image for turn in itertools.zip_longest(*streams) for image in turn if image)

    def _columns(self, name: str) -> dict[str, str]:
        """Returns the columns to read from a file, by their role."""
        if name in self.folder_labels:
            return {"image": self.image_column}
        return {"image": self.image_column, "label": self.label_column}

    def _images(self, name: str) -> Iterator[SourceImage]:
        with _open(self.place, name) as table:
            batches = table.iter_batches(batch_size=64, columns=list(self._columns(name).values()))
            for number, row in enumerate(row for batch in batches for row in batch.to_pylist()):
                origin = f"in row {number} of {self.place.describe(name)}"
                if isinstance(data := row[self.image_column], dict):
                    origin += f" ({data['path']})" if data.get("path") else ""
                    data = data["bytes"]
                label = row.get(self.label_column, self.folder_labels.get(name))
                yield SourceImage(origin, str(label), partial(bytes, data or b""))


def _choose_reader(place: Place, schemas: dict[str, pa.Schema], choices: Choices) -> _Reader:
    """Chooses the columns of the images and the labels, going by the first file."""
    name, schema = next(iter(schemas.items()))
    columns = [*schema.names, *(key for key in layout.partitions(name) if key not in schema.names)]

    def choose(role: str, candidates: list[str]) -> str:
        if role in columns or not candidates:
            return role
        if len(candidates) > 1:
            raise RaytrainError(
                f"The {role}s of {place.describe(name)} could be in `{'` or `'.join(candidates)}`. "
                f"Choose with --raytrain-set parquet_{role}={candidates[0]}."
            )
        return candidates[0]

    images = [field.name for field in schema if _holds_bytes(field.type)]
    labels = [key for key in columns if layout.LIKE_A_LABEL.search(key) and key not in images]
    image = choices.parquet_image or choose("image", images)
    label = choices.parquet_label or choose("label", labels)
    in_folders = {} if label in schema.names else _labels_in_folders(list(schemas), label, choices)
    return _Reader(place, image_column=image, label_column=label, folder_labels=in_folders)


def _labels_in_folders(files: list[str], column: str, choices: Choices) -> Mapping[str, Label]:
    """Returns each file's label, from a path like `label=cat/FILE`, or else like `cat/FILE`."""
    if not (choices.parquet_label or any(map(layout.partitions, files))):
        splits = layout.class_folders(files, choices.image_layout).values()
        labels = {name: label for split in splits for name, label in split.items()}
        # One folder for all the files, such as `data`, is no class.
        return labels if len(set(labels.values())) > 1 else {}
    labels = {name: layout.partitions(name).get(column, _NULL_PARTITION) for name in files}
    labels = {name: label for name, label in labels.items() if label != _NULL_PARTITION}
    if all(re.fullmatch(r"-?\d+", label) for label in labels.values()):
        return {name: int(label) for name, label in labels.items()}
    return labels


@contextmanager
def _open(place: Place, name: str) -> Iterator[Any]:
    try:
        with place.open(name) as file:
            yield pq.ParquetFile(file)
    except (OSError, pa.ArrowException) as error:
        kind = UnreadableError if isinstance(error, pa.ArrowInvalid) else RaytrainError
        raise kind(f"Could not read {place.describe(name)} as Parquet: {error}") from None


def _holds_bytes(kind: pa.DataType) -> bool:
    # Hugging Face's files wrap the bytes in a struct.
    if pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0:
        kind = kind.field("bytes").type
    return str(kind) in ("binary", "large_binary", "binary_view")
