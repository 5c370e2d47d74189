"""The loaders without Ray. Each has a process on every core, which it keeps between passes."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow.parquet as pq
import torch
from PIL import Image
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from pytest_raytrain import ImageCorpus
from pytest_raytrain.measure.machine import cpu_limit
from pytest_raytrain.workloads import image_transform, normalise_images
from pytest_raytrain.workloads.pixels import decode_image, pixel_transform

BATCH = 32
TRANSFORM = "random_crop"


def own_share(items: Sequence[Any]) -> Sequence[Any]:
    info = get_worker_info()
    assert info
    return items[info.id :: info.num_workers]


@dataclass(eq=False)
class FromStore(IterableDataset[Any]):
    corpus: ImageCorpus
    files: list[str]
    tuned: bool

    def __iter__(self) -> Iterator[dict[str, Any]]:
        filesystem = self.corpus.store.filesystem
        for path in own_share(self.files):
            with pq.ParquetFile(path, filesystem=filesystem, pre_buffer=False) as file:
                for batch in file.iter_batches(BATCH, use_threads=False):
                    for row in batch.to_pylist():
                        label = self.corpus.classes[row["label"]]
                        yield {"image": self._pixels(row["image"]), "label": label}

    def _pixels(self, data: bytes) -> torch.Tensor:
        if self.tuned:
            return pixel_transform(TRANSFORM)(decode_image(data))
        return image_transform(TRANSFORM)(Image.open(io.BytesIO(data)).convert("RGB"))


@dataclass(eq=False)
class FromMemory(IterableDataset[Any]):
    """Decodes and crops, and sends nothing on but a count."""

    images: list[bytes]
    rows: int

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for first in own_share(range(0, self.rows, BATCH)):
            for row in range(first, first + BATCH):
                pixel_transform(TRANSFORM)(decode_image(self.images[row % len(self.images)]))
            yield {"label": [0] * BATCH}


class Passes:
    def __init__(self, rows: FromStore | FromMemory) -> None:
        self._loader = DataLoader(
            rows,
            batch_size=BATCH if isinstance(rows, FromStore) else None,
            num_workers=int(cpu_limit()),
            persistent_workers=True,
            multiprocessing_context="spawn",
        )

    def __call__(self) -> Iterator[dict[str, Any]]:
        return map(normalise_images, self._loader)
