"""The shuffled tabular task."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow.parquet as pq
import ray.data
import torch
from torch import nn

from pytest_raytrain.storage.store import S3Store
from pytest_raytrain.workloads import tables
from pytest_raytrain.workloads.tabular import sparse_gradients
from pytest_raytrain.workloads.tabular.rows import COLUMNS, EMBEDDED, ONE_HOT, random_table
from pytest_raytrain.workloads.tabular.shuffle import read_ahead_bytes, shuffled
from pytest_raytrain.workloads.training.task import Batch, Task

_ROWS_AT_ONCE = 1000


class ShuffledTabular(Task):
    """Trains sparse embeddings and an MLP, on rows that are shuffled for every epoch."""

    row_id = "row_id"

    def __init__(
        self,
        store: S3Store,
        *,
        files: int,
        rows_per_file: int,
        windows: int = 1,
        data: str | None = None,
        max_cardinality: int | None = None,
    ) -> None:
        """Writes the files, unless `data` names a folder or an s3:// prefix of your own."""
        self._tables = (
            tables.existing(store, data, files, COLUMNS)
            if data
            else tables.generated(store, "tabular", random_table, files=files, rows=rows_per_file)
        )
        self._windows = windows
        self.object_store_bytes = read_ahead_bytes(self._tables, COLUMNS, windows)
        self._max_cardinality = max_cardinality

    def rows(self) -> dict[str, int]:
        return {"train": sum(self._tables.rows)}

    def dataset(self, split: str) -> ray.data.Dataset:
        return shuffled(self._tables, COLUMNS, self._windows)

    def read(self, split: str, shard: int, shards: int, epoch: int) -> Iterator[Mapping[str, Any]]:
        """The files are dealt out afresh for each epoch, and each is shuffled within itself."""
        paths, filesystem = self._tables.paths, self._tables.place.filesystem
        for number in np.random.default_rng(epoch).permutation(len(paths))[shard::shards]:
            table = pq.read_table(paths[number], columns=list(COLUMNS), filesystem=filesystem)
            order = np.random.default_rng([epoch, number]).permutation(len(table))
            for rows in table.take(order).to_batches(_ROWS_AT_ONCE):
                yield from rows.to_pylist()

    def mock_batch(self, rows: int) -> Batch:
        table = random_table(0, rows)
        return {name: torch.tensor(table[name].to_numpy()) for name in COLUMNS}

    def model(self, device: torch.device) -> nn.Module:
        torch.set_num_threads(1)
        return _Model(self._max_cardinality)

    def loss(self, model: nn.Module, batch: Batch) -> torch.Tensor:
        return nn.functional.huber_loss(model(batch), batch["label"].float(), delta=60)

    def distribute(self, model: nn.Module, device: torch.device) -> nn.Module:
        """Wraps only the dense layers. The embeddings start alike, since they have one seed."""
        model.layers = super().distribute(model.to(device).get_submodule("layers"), device)
        return model

    def optimisers(self, model: nn.Module) -> Sequence[torch.optim.Optimizer]:
        embeddings = list(model.get_submodule("embeddings").parameters())
        sparse = torch.optim.SparseAdam(embeddings, lr=1e-3)
        sparse.register_step_pre_hook(lambda *_: sparse_gradients.average(embeddings))
        return [torch.optim.Adam(model.get_submodule("layers").parameters(), lr=1e-3), sparse]

    def weights(self, model: nn.Module) -> dict[str, torch.Tensor]:
        """Names the weights as a single rank does, whose layers are not wrapped."""
        weights = model.state_dict().items()
        return {name.replace(".module.", "."): tensor for name, tensor in weights}


class _Model(nn.Module):
    def __init__(self, max_cardinality: int | None) -> None:
        super().__init__()
        self._counts = [min(count, max_cardinality or count) for count, _ in EMBEDDED.values()]
        sizes = [size for _, size in EMBEDDED.values()]
        self.embeddings = nn.ModuleList(
            nn.Embedding(count, size, sparse=True)
            for count, size in zip(self._counts, sizes, strict=True)
        )
        width = sum(sizes) + sum(ONE_HOT.values())
        self.layers = nn.Sequential(nn.Linear(width, 512), nn.ReLU(), nn.Linear(512, 1))

    def forward(self, batch: Batch) -> torch.Tensor:
        parts = [
            embed(batch[name] % count)
            for name, embed, count in zip(EMBEDDED, self.embeddings, self._counts, strict=True)
        ]
        parts += [
            nn.functional.one_hot(batch[name].long(), count).float()
            for name, count in ONE_HOT.items()
        ]
        out: torch.Tensor = self.layers(torch.cat(parts, dim=1))
        return out.squeeze(1)
