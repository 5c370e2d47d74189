"""Reading labelled images from class folders or from Parquet."""

import hashlib
import os
from collections.abc import Iterator
from functools import partial

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.storage import layout
from pytest_raytrain.storage.parquet_images import from_parquet, has_images
from pytest_raytrain.storage.places import Place
from pytest_raytrain.storage.source_images import Choices, Source, SourceImage

_OF_A_README = 5


def read_source(place: Place, choices: Choices | None = None) -> Source:
    """Each split's images come in an order in which to sample them, and the same every time."""
    names, choices = place.names(), choices or Choices()
    if names == [""]:
        return from_parquet(place, {"train": names}, choices, [])
    images, tables = layout.images_among(names), layout.parquet_files(names)
    # Beside class folders, Parquet is an index. Beside Parquet, a picture or two is a read-me's.
    in_folders = sum("/" in name for name in images)
    column = choices.parquet_image or ("image" if in_folders > _OF_A_README else None)
    if tables and (
        not in_folders or all(has_images(place, one, column) for one in tables.values())
    ):
        read = {name for files in tables.values() for name in files}
        rest = [name for name in layout.tables_among(names) if name not in read]
        return from_parquet(place, tables, choices, rest)
    if not (folders := layout.class_folders(names, choices.image_layout)):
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
        passed_over=[name for name in images if not any(name in one for one in folders.values())],
    )


def _sample(place: Place, files: dict[str, str]) -> Iterator[SourceImage]:
    # In the order of a hash, since the first thousand of ImageNet are all one class.
    for name in sorted(files, key=lambda name: hashlib.sha256(os.fsencode(name)).digest()):
        yield SourceImage(place.describe(name), files[name], partial(place.read, name))
