"""Images from Parquet, as fast as Ray Data can bring them.

One task reads a file and decodes it in a stream of small blocks. Pixels stay uint8 until the
consumer, so a quarter of the bytes go through the object store and to the GPU.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import ray.data
import torch
from pyarrow import fs

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.ray_compat.data import switch_off_reservation
from pytest_raytrain.workloads.images.read_tasks import read_encoded_images
from pytest_raytrain.workloads.pixels import decode_image, normalise_images, pixel_transform
from pytest_raytrain.workloads.transforms import SIDE, image_column_names

Dtypes = torch.dtype | Mapping[str, torch.dtype] | None

_COLUMNS = ["image", "label"]
# Ray collects a task's blocks only ten times a second, and holds up a task that is two ahead.
_BLOCK_ROWS = 128
# A core idles for up to a tenth of a second between two tasks, but a long task is slow to redo.
_MOST_FILES_A_TASK = 16
_LARGEST_BLOCK = 128 * 2**20


class TunedImages:
    """Reads Parquet files with the columns `image` (encoded bytes) and `label`."""

    def __init__(
        self,
        files: Sequence[str],
        *,
        filesystem: fs.FileSystem | None = None,
        transform: str = "random_crop",
        image_columns: int = 1,
        label_ids: Mapping[str, int] | None = None,
    ) -> None:
        """Without `label_ids`, the labels must be integers."""
        if isinstance(files, str) or not (paths := list(map(str, files))):
            raise RaytrainError(f"TunedImages needs a list of Parquet files, not {files!r}.")
        pixel_transform(transform)  # A wrong name is refused here, and not in a task.
        if label_ids is not None:
            label_ids = {str(name): number for name, number in label_ids.items()}
        decoder: Any = _Decoder(transform, image_column_names(image_columns), label_ids)
        cpus = max(1, int(ray.cluster_resources().get("CPU", 1))) if ray.is_initialized() else 1
        tasks = min(len(paths), cpus * math.ceil(len(paths) / cpus / _MOST_FILES_A_TASK))
        reads = [partial(_read, paths[first::tasks], filesystem) for first in range(tasks)]
        encoded = read_encoded_images(reads)
        # With a batch size, Ray would not fuse the two into one task.
        self.dataset = encoded.map_batches(decoder.decode, batch_size=None, batch_format="pyarrow")
        """The dataset for a trainer, whose workers call `normalise_images` on its uint8 images."""
        context = self.dataset.context
        # Ray holds a task's output back until it has a block of this size.
        block_bytes = _BLOCK_ROWS * image_columns * 3 * SIDE * SIDE
        context.target_max_block_size = min(block_bytes, _LARGEST_BLOCK)
        switch_off_reservation(context)

    def iter_torch_batches(
        self, *, dtypes: Dtypes = None, **arguments: Any
    ) -> Iterable[dict[str, torch.Tensor]]:
        """Takes the arguments of Ray's method, and yields what the reference loaders do."""
        if arguments.get("collate_fn") is not None:
            raise RaytrainError(
                "A collate_fn would get the images before they are normalised. "
                "Iterate `.dataset` with it, and call normalise_images yourself."
            )
        return _Normalised(self.dataset.iter_torch_batches(**arguments), dtypes)


@dataclass(frozen=True)
class _Normalised:
    batches: Iterable[Any]
    dtypes: Dtypes

    def __iter__(self) -> Iterator[dict[str, torch.Tensor]]:
        for batch in map(normalise_images, self.batches):
            dtypes = self.dtypes
            by_name = dtypes if isinstance(dtypes, Mapping) else dict.fromkeys(batch, dtypes)
            yield {name: column.to(dtype=by_name.get(name)) for name, column in batch.items()}


def _read(paths: list[str], filesystem: fs.FileSystem | None) -> Iterator[pa.Table]:
    for path in paths:
        with pq.ParquetFile(path, filesystem=filesystem, pre_buffer=False) as file:
            if missing := set(_COLUMNS) - set(file.schema_arrow.names):
                raise RaytrainError(f"{path} has no column {' or '.join(sorted(missing))}.")
            # The tasks already work in parallel, so this needs no threads.
            for batch in file.iter_batches(_BLOCK_ROWS, columns=_COLUMNS, use_threads=False):
                yield pa.Table.from_batches([batch])


@dataclass(frozen=True)
class _Decoder:
    transform: str
    columns: list[str]
    label_ids: Mapping[str, int] | None

    def decode(self, table: pa.Table) -> Iterator[dict[str, Any]]:
        for first in range(0, len(table), _BLOCK_ROWS):
            yield self._block(table.slice(first, _BLOCK_ROWS))

    def _block(self, table: pa.Table) -> dict[str, Any]:
        transform = pixel_transform(self.transform)
        # NumPy asks for huge pages. With torch's own, each row would cost 37 page faults.
        pixels = torch.from_numpy(np.empty((len(table), 3, SIDE, SIDE), np.uint8))
        for row, image in enumerate(table["image"].to_pylist()):
            # Hugging Face's files wrap the bytes.
            data = image["bytes"] if isinstance(image, dict) else image
            pixels[row] = transform(decode_image(data))
        labels = np.array([self._id(label) for label in table["label"].to_pylist()], np.int64)
        return {**dict.fromkeys(self.columns, pixels.numpy()), "label": labels}

    def _id(self, label: object) -> int:
        number = label if self.label_ids is None else self.label_ids.get(str(label))
        if not isinstance(number, int):
            raise RaytrainError(f"The label {label!r} needs an integer id: give one in label_ids.")
        return number
