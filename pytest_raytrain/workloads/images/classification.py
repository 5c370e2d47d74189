"""The image classification task."""

import functools
import io
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import pyarrow as pa
import pyarrow.parquet as pq
import ray.data
import torch
from PIL import Image
from torchvision import models

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.storage.corpus import ROWS_PER_FILE, ImageCorpus, is_labelled, split_size
from pytest_raytrain.storage.store import read_object
from pytest_raytrain.workloads.images.datasets import s3_parquet, s3_read_images
from pytest_raytrain.workloads.training.task import Batch, Task
from pytest_raytrain.workloads.transforms import SIDE, image_transform

_TRANSFORMS = {"train": "random_crop", "val": "center_crop"}


@dataclass(frozen=True)
class ImageClassification(Task):
    """Trains a torchvision model from scratch, with cross-entropy and Adam."""

    corpus: ImageCorpus
    architecture: str = "resnet50"
    source: Literal["parquet", "jpeg"] = "parquet"
    train_rows: int | None = None
    """The number of rows in an epoch. The default is the whole split."""
    val_rows: int | None = None
    """The number of rows in a validation. With 0, there is none."""

    def __post_init__(self) -> None:
        if self.architecture not in models.list_models(models):
            raise RaytrainError(f"torchvision has no image classifier {self.architecture!r}.")
        if self.source not in ("parquet", "jpeg"):
            raise RaytrainError(f"source is parquet or jpeg, not {self.source!r}.")
        for split in self.rows():
            if not is_labelled(self.corpus, split):
                raise RaytrainError(
                    f"The {split} images have a negative label, which no classifier can learn."
                )
            self._files(split)  # The corpus keeps its listings, so no worker lists in a round.

    def rows(self) -> dict[str, int]:
        return {
            split: split_size(self.corpus, split) if rows is None else rows
            for split, rows in (("train", self.train_rows), ("val", self.val_rows))
            if split == "train" or rows != 0
        }

    def dataset(self, split: str) -> ray.data.Dataset:
        read = s3_parquet if self.source == "parquet" else s3_read_images
        return read(self.corpus, split=split, rows=self.rows()[split], transform=_TRANSFORMS[split])

    def read(self, split: str, shard: int, shards: int, epoch: int) -> Iterator[dict[str, Any]]:
        rows, size = range(self.rows()[split]), split_size(self.corpus, split)
        per_file = ROWS_PER_FILE if self.source == "parquet" else 1
        # Whole files change places, and each shard takes one stretch, so that it reads few of them.
        firsts = list(rows[::per_file])
        random.Random(epoch).shuffle(firsts)
        order = [row % size for first in firsts for row in rows[first : first + per_file]]
        stretch = order[shard * len(order) // shards : (shard + 1) * len(order) // shards]
        files, transform = self._files(split), image_transform(_TRANSFORMS[split])
        images_in = functools.lru_cache(maxsize=1)(self._images_in)
        for row in stretch:
            data, label = images_in(files[row // per_file])[row % per_file]
            yield {"image": transform(Image.open(io.BytesIO(data)).convert("RGB")), "label": label}

    def mock_batch(self, rows: int) -> Batch:
        labels = torch.randint(self._classes, (rows,))
        return {"image": torch.randn(rows, 3, SIDE, SIDE), "label": labels}

    def model(self, device: torch.device) -> torch.nn.Module:
        model: torch.nn.Module = models.get_model(self.architecture, num_classes=self._classes)
        return model

    def loss(self, model: torch.nn.Module, batch: Batch) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(model(batch["image"]), batch["label"])

    def optimisers(self, model: torch.nn.Module) -> Sequence[torch.optim.Optimizer]:
        return [torch.optim.Adam(model.parameters(), lr=1e-3)]

    @property
    def _classes(self) -> int:
        return max(self.corpus.classes.values()) + 1

    def _files(self, split: str) -> list[str]:
        if self.source == "parquet":
            return self.corpus.parquet_files(split)
        return self.corpus.jpeg_files(split)

    def _images_in(self, path: str) -> list[tuple[bytes, int]]:
        data = read_object(self.corpus.store, *path.split("/", 1))
        if self.source == "jpeg":
            return [(data, int(path.split("/")[-2]))]
        # The DataLoader's processes already work in parallel, so this needs no threads.
        rows = pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False).to_pylist()
        return [(row["image"], self.corpus.classes[row["label"]]) for row in rows]
