"""Finding labelled images, in class folders or in Parquet."""

import hashlib
import os
from collections.abc import Iterator
from functools import partial

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.storage.images import layout
from pytest_raytrain.storage.images.parquet import from_parquet, has_images
from pytest_raytrain.storage.images.source import Choices, Source, SourceImage
from pytest_raytrain.storage.places import Place

_MOST_PICTURES_OF_A_README = 5


def find_images(place: Place, choices: Choices | None = None) -> Source:
    names, choices = place.names(), choices or Choices()
    if names == [""]:
        return from_parquet(place, {"train": names}, choices, passed_over=[])
    images, tables = layout.images_among(names), layout.parquet_files(names)
    # Beside class folders, Parquet is an index. Beside Parquet, a picture or two is a read-me's.
    in_folders = sum("/" in name for name in images)
    column = choices.parquet_image or ("image" if in_folders > _MOST_PICTURES_OF_A_README else None)
    if tables and (
        not in_folders or all(has_images(place, files, column) for files in tables.values())
    ):
        unused = set(layout.tables_among(names)).difference(*tables.values())
        return from_parquet(place, tables, choices, passed_over=sorted(unused))
    if not (folders := layout.class_folders(images, choices.image_layout)):
        raise RaytrainError(
            f"Found no images among the {len(names):,} files in {place.describe()}. Expected "
            "CLASS/FILE.jpg, SPLIT/CLASS/FILE.jpg, or Parquet files with `image` and `label`."
        )
    labels = sorted({label for files in folders.values() for label in files.values()})
    return Source(
        classes={label: number for number, label in enumerate(labels)},
        splits={split: _sample(place, files) for split, files in folders.items()},
        sizes={split: len(files) for split, files in folders.items()},
        form="folders",
        passed_over=sorted(set(images).difference(*folders.values())),
    )


def _sample(place: Place, labels: dict[str, str]) -> Iterator[SourceImage]:
    # A hash gives the order, since the first thousand files of ImageNet are all of one class.
    for name in sorted(labels, key=lambda name: hashlib.sha256(os.fsencode(name)).digest()):
        yield SourceImage(place.describe(name), labels[name], partial(place.read, name))
