"""What the training loop asks of a task."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import ray.data
import ray.train.torch
import torch

from pytest_raytrain.errors import RaytrainError

Batch = Mapping[str, torch.Tensor]


class Task(ABC):
    """Supplies data, a model, a loss and optimisers. It is made on the driver, and pickled."""

    backend: str | None = None
    """The backend of torch.distributed, if Ray's choice will not do."""
    sharded = False
    """Whether each rank holds other weights, and so writes a checkpoint file of its own."""
    row_id: str | None = None
    """The key of a train batch that holds a whole number, different for each row of an epoch."""
    object_store_bytes: int | None = None
    """The most that Ray Data may read ahead, where its own budget is too generous."""

    @abstractmethod
    def rows(self) -> dict[str, int]:
        """Returns an epoch's rows over all ranks, for `train`, and for `val` if there is one."""

    @abstractmethod
    def model(self, device: torch.device) -> torch.nn.Module: ...

    @abstractmethod
    def loss(self, model: torch.nn.Module, batch: Batch) -> torch.Tensor: ...

    @abstractmethod
    def optimisers(self, model: torch.nn.Module) -> Sequence[torch.optim.Optimizer]: ...

    def dataset(self, split: str) -> ray.data.Dataset:
        """Returns a split for the `ray_data` loader. The dataset's columns are a batch's keys."""
        raise self._lacks("dataset", "ray_data")

    def read(self, split: str, shard: int, shards: int, epoch: int) -> Iterator[Mapping[str, Any]]:
        """Yields one shard of an epoch's rows for the `torch` loader, always in the same order."""
        raise self._lacks("read", "torch")

    def mock_batch(self, rows: int) -> Batch:
        """Returns a made-up batch for the `mock` loader, and for a rank that gets no batch."""
        raise self._lacks("mock_batch", "mock")

    def distribute(self, model: torch.nn.Module, device: torch.device) -> torch.nn.Module:
        """Wraps the model for training on several ranks, by default in DistributedDataParallel."""
        return ray.train.torch.prepare_model(model, move_to_device=device)

    def weights(self, model: torch.nn.Module) -> dict[str, torch.Tensor]:
        """Returns this rank's tensors for a checkpoint. They are restored in place."""
        return dict(getattr(model, "module", model).state_dict())

    def _lacks(self, method: str, loader: str) -> RaytrainError:
        return RaytrainError(
            f"{type(self).__name__} has no {method}(), which {loader} loading needs."
        )
