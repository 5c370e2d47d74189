"""The loaders without Ray. Each has a process or a thread on every core."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Final

import pyarrow as pa
import pyarrow.parquet as pq
import torch
from PIL import Image
from spdl.pipeline import PipelineBuilder
from torch.utils.data import DataLoader, IterableDataset, default_collate, get_worker_info

from pytest_raytrain import ImageCorpus
from pytest_raytrain.measure.machine import cpu_limit
from pytest_raytrain.workloads import image_transform, normalise_images
from pytest_raytrain.workloads.pixels import decode_image, pixel_transform

BATCH = 32
TRANSFORM: Final = "random_crop"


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
        for batch in self.encoded(own_share(self.files)):
            yield from self.rows(batch)

    def encoded(self, files: Sequence[str]) -> Iterator[pa.RecordBatch]:
        filesystem = self.corpus.store.filesystem
        for path in files:
            with pq.ParquetFile(path, filesystem=filesystem, pre_buffer=False) as file:
                yield from file.iter_batches(BATCH, use_threads=False)

    def rows(self, batch: pa.RecordBatch) -> Iterator[dict[str, Any]]:
        for row in batch.to_pylist():
            yield {"image": self._pixels(row["image"]), "label": self.corpus.classes[row["label"]]}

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


class WithDataLoader:
    """It keeps its processes from one iteration to the next."""

    def __init__(self, rows: FromStore | FromMemory) -> None:
        self._loader = DataLoader(
            rows,
            batch_size=BATCH if isinstance(rows, FromStore) else None,
            num_workers=int(cpu_limit()),
            persistent_workers=True,
            in_order=False,  # Or the faster core would wait for the slower.
            multiprocessing_context="spawn",
        )

    def __call__(self) -> Iterator[dict[str, Any]]:
        return map(normalise_images, self._loader)


def with_spdl(rows: FromStore) -> Iterator[dict[str, Any]]:
    """SPDL's threads around the same decode. Its own decoder needs FFmpeg, and has no such crop."""
    cores = int(cpu_limit())
    builder: Any = PipelineBuilder()
    builder.add_source(rows.encoded(rows.files))
    builder.pipe(lambda batch: default_collate(list(rows.rows(batch))), concurrency=cores)
    pipeline = builder.add_sink().build(num_threads=cores)
    with pipeline.auto_stop():
        yield from map(normalise_images, pipeline)
