"""Reading labelled images from Parquet, in whichever columns they are."""

import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.storage.layout import SPLITS
from pytest_raytrain.storage.places import Place
from pytest_raytrain.storage.source_images import Choices, Source, SourceImage

_LIKE_A_LABEL = re.compile(r"label|class|target|category|^(y|cls)$", re.IGNORECASE)


class _Columns(NamedTuple):
    image: str
    label: str


def has_images(place: Place, name: str, column: str | None) -> bool:
    """In that column, or in any."""
    with _parquet(place, name) as table:
        return any(
            _holds_bytes(one.type) for one in table.schema_arrow if column in (None, one.name)
        )


def from_parquet(
    place: Place, tables: dict[str, list[str]], count: int, choices: Choices, rest: list[str]
) -> Source:
    """`rest` are the files that are passed over."""
    columns = _columns(place, next(tables[one][0] for one in SPLITS if one in tables), choices)
    labels: set[int | str] = set()
    sizes = dict.fromkeys(tables, 0)
    for split, files in tables.items():
        for name in files:
            own = _labels(place, name, columns)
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
            split: itertools.islice(_rows(place, files, columns), count)
            for split, files in tables.items()
        },
        sizes={split: rows for split, rows in sizes.items() if rows},
        form=f"Parquet's `{columns.image}` and `{columns.label}`",
        passed_over=rest,
    )


@contextmanager
def _parquet(place: Place, name: str) -> Iterator[Any]:
    try:
        with place.open(name) as file:
            yield pq.ParquetFile(file)
    except (OSError, pa.ArrowException) as error:
        raise RaytrainError(f"Could not read {place.describe(name)} as Parquet: {error}") from None


def _holds_bytes(kind: Any) -> bool:
    if pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0:
        kind = kind.field("bytes").type
    return str(kind) in ("binary", "large_binary", "binary_view")


def _columns(place: Place, name: str, choices: Choices) -> _Columns:
    with _parquet(place, name) as table:
        schema = table.schema_arrow

    def column(usual: str, fitting: list[str]) -> str:
        if usual in schema.names or not fitting:
            return usual
        if fitting[1:]:
            raise RaytrainError(
                f"The {usual}s of {place.describe(name)} could be in `{'` or `'.join(fitting)}`. "
                f"Choose with --raytrain-set parquet_{usual}={fitting[0]}."
            )
        return fitting[0]

    images = [one.name for one in schema if _holds_bytes(one.type)]
    labels = [one for one in schema.names if _LIKE_A_LABEL.search(one) and one not in images]
    return _Columns(
        choices.parquet_image or column("image", images),
        choices.parquet_label or column("label", labels),
    )


def _labels(place: Place, name: str, columns: _Columns) -> list[int | str]:
    where = place.describe(name)
    with _parquet(place, name) as table:
        schema = table.schema_arrow
        for role, column in columns._asdict().items():
            if column not in schema.names:
                raise RaytrainError(
                    f"{where} has no column `{column}`. Its columns: {', '.join(schema.names)}. "
                    f"Name the right one with --raytrain-set parquet_{role}=NAME."
                )
        if not _holds_bytes(kind := schema.field(columns.image).type):
            raise RaytrainError(
                f"The column `{columns.image}` of {where} holds {kind}, "
                "not bytes or {bytes, path}."
            )
        labels: list[int | str] = table.read(columns=[columns.label])[columns.label].to_pylist()
    for row, label in enumerate(labels):
        if type(label) not in (int, str):
            raise RaytrainError(
                f"The `{columns.label}` in row {row} of {where} is {label!r:.40}, "
                "not a string or an integer."
            )
    return labels


def _rows(place: Place, files: Sequence[str], columns: _Columns) -> Iterator[SourceImage]:
    for name in files:
        with _parquet(place, name) as table:
            batches = table.iter_batches(batch_size=64, columns=list(columns))
            for number, row in enumerate(row for batch in batches for row in batch.to_pylist()):
                origin, data = f"in row {number} of {place.describe(name)}", row[columns.image]
                if isinstance(data, dict):
                    origin += f" ({data['path']})" if data.get("path") else ""
                    data = data["bytes"]
                yield SourceImage(origin, str(row[columns.label]), partial(bytes, data or b""))
