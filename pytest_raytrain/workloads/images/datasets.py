"""The ingest suite's datasets of images in S3: Ray's three references, and a tuned one.

Each is lazy, and its batches have `label` (int64) and `image`, `image_1`, … (float32, 3×224×224).
They yield the same rows, in no set order, and repeat a split that has fewer than `rows`.
"""

import io
import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import ray.data
from PIL import Image
from ray.data.datasource.partitioning import Partitioning, PartitionStyle

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.storage.corpus import ImageCorpus, parquet_of, split_size
from pytest_raytrain.storage.store import S3Store, read_object
from pytest_raytrain.workloads.images.tuned import TunedImages
from pytest_raytrain.workloads.transforms import image_column_names, image_transform

Row = dict[str, Any]
_DOWNLOAD_BATCH = 32


def s3_parquet(
    corpus: ImageCorpus,
    *,
    split: str = "train",
    rows: int | None = None,
    transform: str = "random_crop",
    image_columns: int = 1,
    label_ids: Mapping[str, int] | None = None,
) -> ray.data.Dataset:
    """Reads with `read_parquet` and a row limit, and decodes each row with Pillow in a `map`."""
    prepare = _Prepare(transform, image_columns, _label_ids(corpus, label_ids))
    count = _rows(corpus, split, rows)
    dataset = ray.data.read_parquet(
        parquet_of(corpus, split, count), filesystem=corpus.store.filesystem
    )
    return dataset.select_columns(["image", "label"]).limit(count).map(prepare.decode)


def s3_url_image(
    corpus: ImageCorpus,
    *,
    split: str = "train",
    rows: int | None = None,
    transform: str = "random_crop",
    image_columns: int = 1,
    label_ids: Mapping[str, int] | None = None,
) -> ray.data.Dataset:
    """Lists the objects with boto3, and downloads and decodes them in a `map_batches`."""
    prepare = _Prepare(transform, image_columns, _folder_ids(corpus, label_ids))
    items = [{"path": path, "label": path.split("/")[-2]} for path in _objects(corpus, split, rows)]
    blocks = math.ceil(len(items) / _DOWNLOAD_BATCH)
    download: Any = prepare.download
    return ray.data.from_items(items, override_num_blocks=blocks).map_batches(
        download, batch_size=_DOWNLOAD_BATCH, fn_kwargs={"store": corpus.store}
    )


def s3_read_images(
    corpus: ImageCorpus,
    *,
    split: str = "train",
    rows: int | None = None,
    transform: str = "random_crop",
    image_columns: int = 1,
    label_ids: Mapping[str, int] | None = None,
) -> ray.data.Dataset:
    """Reads with `read_images`, takes the class from the folder, and transforms in a `map`."""
    prepare = _Prepare(transform, image_columns, _folder_ids(corpus, label_ids))
    folders = Partitioning(
        PartitionStyle.DIRECTORY,
        base_dir=corpus.jpeg_root(split),
        field_names=["label"],
        filesystem=corpus.store.filesystem,
    )
    return ray.data.read_images(
        _objects(corpus, split, rows),
        filesystem=corpus.store.filesystem,
        mode="RGB",
        partitioning=folders,
    ).map(prepare.from_pixels)


def s3_tuned(
    corpus: ImageCorpus,
    *,
    split: str = "train",
    rows: int | None = None,
    transform: str = "random_crop",
    image_columns: int = 1,
    label_ids: Mapping[str, int] | None = None,
) -> TunedImages:
    """Reads the same files as `s3_parquet`, and decodes each in the task that reads it."""
    return TunedImages(
        parquet_of(corpus, split, _rows(corpus, split, rows)),
        filesystem=corpus.store.filesystem,
        transform=transform,
        image_columns=image_columns,
        label_ids=_label_ids(corpus, label_ids),
    )


class _Prepare:
    """These methods run in Ray tasks. Baselines hold their names, as those of the operators."""

    def __init__(self, transform: str, image_columns: int, label_ids: dict[str, int]) -> None:
        image_transform(transform)  # A wrong name is refused here, and not in a task.
        self.transform, self.label_ids = transform, label_ids
        self.columns = image_column_names(image_columns)

    def decode(self, row: Row) -> Row:
        return self._row(Image.open(io.BytesIO(row["image"])).convert("RGB"), row["label"])

    def from_pixels(self, row: Row) -> Row:
        return self._row(Image.fromarray(row["image"]), row["label"])

    def download(self, batch: Row, store: S3Store) -> Row:
        rows = [
            self.decode({"image": read_object(store, *path.split("/", 1)), "label": label})
            for path, label in zip(batch["path"], batch["label"], strict=True)
        ]
        return {name: np.stack([row[name] for row in rows]) for name in rows[0]}

    def _row(self, image: Image.Image, label: str) -> Row:
        pixels = image_transform(self.transform)(image).numpy()
        return {**dict.fromkeys(self.columns, pixels), "label": self.label_ids[str(label)]}


def _rows(corpus: ImageCorpus, split: str, rows: int | None) -> int:
    if rows is not None and rows < 1:
        raise RaytrainError(f"rows must be 1 or more, not {rows}.")
    return rows or split_size(corpus, split)


def _objects(corpus: ImageCorpus, split: str, rows: int | None) -> list[str]:
    paths = itertools.cycle(corpus.jpeg_files(split))
    return list(itertools.islice(paths, _rows(corpus, split, rows)))


def _label_ids(corpus: ImageCorpus, label_ids: Mapping[str, int] | None) -> dict[str, int]:
    if label_ids is None:
        return corpus.classes
    ids = {str(name): number for name, number in label_ids.items()}
    if missing := sorted(corpus.classes.keys() - ids.keys()):
        raise RaytrainError(f"label_ids has no id for the classes {', '.join(missing[:5])}.")
    return ids


def _folder_ids(corpus: ImageCorpus, label_ids: Mapping[str, int] | None) -> dict[str, int]:
    """Returns each class's id by the name of its folder in the store."""
    ids = _label_ids(corpus, label_ids)
    return {str(folder): ids[name] for name, folder in corpus.classes.items()}
