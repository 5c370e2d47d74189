"""Reading labelled images from Parquet, in whichever columns they are."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.storage import layout
from pytest_raytrain.storage.layout import SPLITS
from pytest_raytrain.storage.places import Place, UnreadableError
from pytest_raytrain.storage.source_images import Choices, Source, SourceImage, Unreadable

_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


class _Columns(NamedTuple):
    image: str
    label: str


def has_images(place: Place, files: Sequence[str], column: str | None) -> bool:
    """In that column or in any, going by the first of the files that can be read."""
    for name in files:
        with suppress(UnreadableError), _parquet(place, name) as table:
            fields = (field for field in table.schema_arrow if column in (None, field.name))
            return any(_holds_bytes(field.type) for field in fields)
    return False


def from_parquet(
    place: Place, tables: dict[str, list[str]], choices: Choices, rest: list[str]
) -> Source:
    """`rest` are the files that are passed over."""
    unreadable = Unreadable()
    schemas = {}
    for name in (name for split in SPLITS for name in tables.get(split, ())):
        try:
            with _parquet(place, name) as table:
                schemas[name] = table.schema_arrow
        except UnreadableError as error:
            unreadable.reasons.append(str(error))
    unreadable.check(len(schemas))
    first = next(iter(schemas))
    columns = _columns(place, first, schemas[first], choices)
    by_folder: dict[str, int | str] = {}
    if columns.label not in schemas[first].names:
        by_folder = _labels_in_folders(list(schemas), columns.label, choices)
    tables = {split: [name for name in files if name in schemas] for split, files in tables.items()}
    labels: set[int | str] = set()
    sizes = dict.fromkeys(tables, 0)
    for split, files in tables.items():
        for name in files:
            own = _labels(place, name, columns, by_folder.get(name))
            labels.update(own)
            sizes[split] += len(own)
    if not labels:
        raise RaytrainError(f"The Parquet files in {place.describe()} have no rows.")
    if all(isinstance(label, int) for label in labels):
        classes = {str(label): int(label) for label in sorted(labels)}
    else:
        classes = {label: number for number, label in enumerate(sorted(set(map(str, labels))))}
    return Source(
        classes=classes,
        splits={
            split: _sample(place, files, columns, by_folder) for split, files in tables.items()
        },
        sizes={split: rows for split, rows in sizes.items() if rows},
        form=f"Parquet's `{columns.image}` and {'folders' if by_folder else f'`{columns.label}`'}",
        passed_over=rest,
        unreadable=unreadable,
    )


def _labels_in_folders(files: list[str], column: str, choices: Choices) -> dict[str, int | str]:
    """For files without a column of labels: from `label=cat/FILE`, or else from `cat/FILE`."""
    found = {
        name: layout.partitions(name)[column] for name in files if column in layout.partitions(name)
    }
    if not (found or choices.parquet_label or any(map(layout.partitions, files))):
        splits = layout.folder_labels(files, choices.image_layout).values()
        found = {name: label for own in splits for name, label in own.items()}
        # One folder for all the files, such as `data`, is no class.
        return dict(found) if len(set(found.values())) > 1 else {}
    found = {name: label for name, label in found.items() if label != _NO_VALUE}
    are_numbers = all(re.fullmatch(r"-?\d+", label) for label in found.values())
    return {name: int(label) if are_numbers else label for name, label in found.items()}


@contextmanager
def _parquet(place: Place, name: str) -> Iterator[Any]:
    try:
        with place.open(name) as file:
            yield pq.ParquetFile(file)
    except (OSError, pa.ArrowException) as error:
        kind = UnreadableError if isinstance(error, pa.ArrowInvalid) else RaytrainError
        raise kind(f"Could not read {place.describe(name)} as Parquet: {error}") from None


def _holds_bytes(kind: Any) -> bool:
    if pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0:
        kind = kind.field("bytes").type
    return str(kind) in ("binary", "large_binary", "binary_view")


def _columns(place: Place, name: str, schema: Any, choices: Choices) -> _Columns:
    names = [*schema.names, *(key for key in layout.partitions(name) if key not in schema.names)]

    def column(usual: str, fitting: list[str]) -> str:
        if usual in names or not fitting:
            return usual
        if fitting[1:]:
            raise RaytrainError(
                f"The {usual}s of {place.describe(name)} could be in `{'` or `'.join(fitting)}`. "
                f"Choose with --raytrain-set parquet_{usual}={fitting[0]}."
            )
        return fitting[0]

    images = [one.name for one in schema if _holds_bytes(one.type)]
    labels = [one for one in names if layout.LIKE_A_LABEL.search(one) and one not in images]
    return _Columns(
        choices.parquet_image or column("image", images),
        choices.parquet_label or column("label", labels),
    )


def _labels(
    place: Place, name: str, columns: _Columns, of_its_folder: int | str | None
) -> list[int | str]:
    where = place.describe(name)
    with _parquet(place, name) as table:
        schema = table.schema_arrow
        for role, column in columns._asdict().items():
            if column not in schema.names and (role == "image" or of_its_folder is None):
                known = [*schema.names, *layout.partitions(name)]
                raise RaytrainError(
                    f"{where} has no column `{column}`. Its columns: {', '.join(known)}. "
                    f"Name the right one with --raytrain-set parquet_{role}=NAME."
                )
        if not _holds_bytes(kind := schema.field(columns.image).type):
            raise RaytrainError(
                f"The column `{columns.image}` of {where} holds {kind}, "
                "not bytes or {bytes, path}."
            )
        if of_its_folder is not None:
            return [of_its_folder] * int(table.metadata.num_rows)
        labels: list[int | str] = table.read(columns=[columns.label])[columns.label].to_pylist()
    for row, label in enumerate(labels):
        if type(label) not in (int, str):
            raise RaytrainError(
                f"The `{columns.label}` in row {row} of {where} is {label!r:.40}, "
                "not a string or an integer."
            )
    return labels


def _sample(
    place: Place, files: Sequence[str], columns: _Columns, by_folder: Mapping[str, int | str]
) -> Iterator[SourceImage]:
    """Where each class has its own files, the classes take turns."""
    of_each = defaultdict(list)
    for name in files:
        of_each[by_folder.get(name)].append(name)
    streams = [_rows(place, own, columns, label) for label, own in of_each.items()]
    return (image for turn in itertools.zip_longest(*streams) for image in turn if image)


def _rows(
    place: Place, files: Sequence[str], columns: _Columns, label: int | str | None
) -> Iterator[SourceImage]:
    for name in files:
        with _parquet(place, name) as table:
            batches = table.iter_batches(
                batch_size=64, columns=list(columns) if label is None else [columns.image]
            )
            for number, row in enumerate(row for batch in batches for row in batch.to_pylist()):
                origin, data = f"in row {number} of {place.describe(name)}", row[columns.image]
                if isinstance(data, dict):
                    origin += f" ({data['path']})" if data.get("path") else ""
                    data = data["bytes"]
                yield SourceImage(
                    origin, str(row.get(columns.label, label)), partial(bytes, data or b"")
                )
