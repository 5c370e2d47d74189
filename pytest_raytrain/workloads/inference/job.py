"""Images from S3, decoded in tasks, classified in a pool of actors, and written as Parquet."""

import math
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import ray.data
import torch
from pyarrow import fs
from torchvision import models

from pytest_raytrain.cluster.handle import Cluster
from pytest_raytrain.cluster.shape import MOCK_GPU
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.model.accelerators import Accelerator, step_seconds
from pytest_raytrain.storage.corpus import ROWS_PER_FILE, ImageCorpus, parquet_of, split_size
from pytest_raytrain.workloads.images.read_tasks import read_encoded_images
from pytest_raytrain.workloads.pixels import decode_image, normalise_images, pixel_transform
from pytest_raytrain.workloads.sizing import cores_of
from pytest_raytrain.workloads.streaming import limit_read_ahead
from pytest_raytrain.workloads.transforms import SIDE

Batch = dict[str, Any]

# A core takes half a minute to decode these rows, and a steady job is ended before that.
_ROWS_A_CORE = 32_768
_PIXEL_BYTES = 3 * SIDE * SIDE
_BLOCKS_AHEAD = 8


@dataclass(frozen=True)
class ImageInference:
    corpus: ImageCorpus
    cluster: Cluster
    architecture: str
    step: Literal["full", Accelerator]
    batch_size: int
    actors: int
    _folders: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.architecture not in models.list_models(models):
            raise RaytrainError(f"torchvision has no image classifier {self.architecture!r}.")

    def run(self, rows: int | None = None) -> None:
        """Writes the predictions to a new folder. The default `rows` suffice for a steady job."""
        store, cores = self.corpus.store, cores_of(self.cluster)
        paths = parquet_of(self.corpus, "train", rows or cores * _ROWS_A_CORE)
        files = zip(paths, self._first_ids(len(paths)), strict=True)
        filesystem, threads = store.filesystem, max(1, cores // (2 * self.actors))
        encoded: Any = read_encoded_images([partial(_read, filesystem, *file) for file in files])
        pixels = encoded.map_batches(decode, batch_size=None, batch_format="pyarrow")
        predictions = pixels.map_batches(
            Classifier,
            batch_size=self.batch_size,
            compute=ray.data.ActorPoolStrategy(size=self.actors),
            fn_constructor_args=(self.architecture, self.step, self.cluster.device, threads),
            **self._actor_resources(),
        )
        block_bytes = max(self.batch_size, ROWS_PER_FILE) * _PIXEL_BYTES
        limit_read_ahead(predictions, _BLOCKS_AHEAD * (cores + self.actors) * block_bytes)
        self._folders.append(store.path(f"inference/{uuid.uuid4().hex}"))
        predictions.write_parquet(self._folders[-1], filesystem=filesystem)

    def written(self) -> list[pa.Table]:
        """Returns a table for each run, with the columns `id`, `predicted` and `score`."""
        filesystem = self.corpus.store.filesystem
        return [pq.read_table(path, filesystem=filesystem).sort_by("id") for path in self._folders]

    def _first_ids(self, files: int) -> list[int]:
        """Returns each file's first row id. The split repeats, and may end in a short file."""
        size = split_size(self.corpus, "train")
        places = (divmod(number, math.ceil(size / ROWS_PER_FILE)) for number in range(files))
        return [lap * size + number * ROWS_PER_FILE for lap, number in places]

    def _actor_resources(self) -> dict[str, Any]:
        """The actors share the GPUs. They reserve no CPU, or the tasks might be left with none."""
        name = {"real": "GPU", "logical": "GPU", "mock": MOCK_GPU}.get(self.cluster.accelerator)
        if name is None:
            return {"num_cpus": 0}
        actors_a_gpu = math.ceil(self.actors / self.cluster.resources[name])
        share = 1000 // actors_a_gpu / 1000  # It is rounded down, so that all the shares fit.
        wanted = {"num_gpus": share} if name == "GPU" else {"resources": {name: share}}
        return {"num_cpus": 0, **wanted}


def _read(filesystem: fs.FileSystem, path: str, first_id: int) -> Iterator[pa.Table]:
    with pq.ParquetFile(path, filesystem=filesystem) as file:
        table = file.read(["image"], use_threads=False)
    yield table.append_column("id", pa.array(range(first_id, first_id + len(table))))


def decode(table: pa.Table) -> Batch:
    crop, pixels = pixel_transform("center_crop"), np.empty((len(table), 3, SIDE, SIDE), np.uint8)
    for row, data in enumerate(table["image"].to_pylist()):
        pixels[row] = crop(decode_image(data)).numpy()
    return {"id": table["id"].to_numpy(), "image": pixels}


class Classifier:
    """The model's weights are seeded and untrained, since speed does not depend on them."""

    def __init__(
        self, architecture: str, step: Literal["full", Accelerator], device: str, threads: int
    ) -> None:
        torch.set_num_threads(threads)
        self._step, self._device = step, device
        if step == "full":
            self._model = _seeded_model(architecture).to(device)

    @torch.inference_mode()
    def __call__(self, batch: Batch) -> Batch:
        pixels = torch.tensor(batch["image"], device=self._device)
        if self._step != "full":
            time.sleep(step_seconds(self._step, len(pixels)))
            scores = pixels[:, :, SIDE // 2, SIDE // 2] / 255
        else:
            scores = self._model(normalise_images({"image": pixels})["image"])
        score, predicted = scores.max(dim=1)
        return {
            "id": batch["id"],
            "predicted": predicted.cpu().numpy(),
            "score": score.cpu().numpy(),
        }


def _seeded_model(architecture: str) -> torch.nn.Module:
    torch.manual_seed(0)
    model: torch.nn.Module = models.get_model(architecture)
    # Without statistics in its batch norms, it would give every image the same scores.
    torch.optim.swa_utils.update_bn([torch.randn(4, 3, SIDE, SIDE)], model)
    return model.eval()
