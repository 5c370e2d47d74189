"""Three ways to get a task's batches to a train worker."""

import itertools
import random
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import ray.data
import ray.train
import torch
from ray import cloudpickle
from torch.utils.data import DataLoader, IterableDataset, default_collate, get_worker_info

from pytest_raytrain.workloads.streaming import in_small_blocks
from pytest_raytrain.workloads.training.task import Batch, Task


class Loader(ABC):
    repeatable = False
    """Whether a rank gets the same batches in the same order when an epoch is begun again."""

    @property
    def resumes_itself(self) -> bool:
        """Whether Ray Data keeps the place of `train` in an epoch."""
        return False

    def datasets(self, task: Task) -> dict[str, ray.data.Dataset]:
        """Runs on the driver, and returns the datasets for Ray Train to split among the workers."""
        return {}

    @abstractmethod
    def batches(
        self, task: Task, split: str, batch_size: int, device: torch.device
    ) -> Iterable[Batch]:
        """Runs on a worker, once for each split, and returns its batches on `device`.

        The loop iterates them every epoch. For `train`, it first calls their `set_epoch`, if any.
        """


@dataclass(frozen=True, kw_only=True)
class RayDataLoader(Loader):
    shuffle_buffer: int = 0
    """The number of rows in the local shuffle buffer of `train`."""
    prefetch_batches: int = 1
    block_bytes: int | None = None
    """The size of the blocks of `train`, in place of Ray's default."""
    ray_resume: bool = False
    """Whether to resume in the middle of an epoch by Ray's `DatasetCheckpointConfig`."""

    @property
    def resumes_itself(self) -> bool:
        return self.ray_resume

    def datasets(self, task: Task) -> dict[str, ray.data.Dataset]:
        plans = {split: partial(task.dataset, split) for split in task.rows()}
        if self.block_bytes:
            plans["train"] = partial(in_small_blocks, plans["train"], self.block_bytes)
        return {split: plan() for split, plan in plans.items()}

    def batches(
        self, task: Task, split: str, batch_size: int, device: torch.device
    ) -> Iterable[Batch]:
        shard: Any = ray.train.get_dataset_shard(split)
        shuffles = split == "train" and self.shuffle_buffer
        batches: Iterable[Batch] = shard.iter_torch_batches(
            batch_size=batch_size,
            prefetch_batches=self.prefetch_batches,
            local_shuffle_buffer_size=self.shuffle_buffer if shuffles else None,
            device=device,
        )
        return batches


@dataclass(frozen=True, kw_only=True)
class TorchLoader(Loader):
    repeatable = True

    processes: int = 1
    """The number of the DataLoader's processes on each rank."""
    shuffle_buffer: int = 0
    prefetch_batches: int = 2

    def batches(
        self, task: Task, split: str, batch_size: int, device: torch.device
    ) -> Iterable[Batch]:
        rows = _Rows(task, split, self.shuffle_buffer if split == "train" else 0)
        # Besides those that wait, a process has one in the making, and the rank one in use.
        held = self.processes * (max(1, self.prefetch_batches) + 1) + 1
        loader = DataLoader(
            rows,
            collate_fn=partial(_collate, held * ray.train.get_context().get_local_world_size()),
            batch_size=batch_size,
            num_workers=self.processes,
            persistent_workers=self.processes > 0,
            # A fork of a Ray worker may inherit a lock that one of its many threads holds.
            multiprocessing_context="spawn" if self.processes else None,
            prefetch_factor=max(1, self.prefetch_batches) if self.processes else None,
            pin_memory=device.type == "cuda",
            # Draws from the model's generator would come at other moments after a restart.
            generator=torch.Generator(),
        )
        return _Passes(lambda: (on_device(batch, device) for batch in loader), rows.set_epoch)


@dataclass(frozen=True)
class MockLoader(Loader):
    """Repeats one preallocated batch, which gives the rate that no loader can beat."""

    repeatable = True

    def batches(
        self, task: Task, split: str, batch_size: int, device: torch.device
    ) -> Iterable[Batch]:
        share = task.rows()[split] // ray.train.get_context().get_world_size()
        whole, rest = divmod(share, batch_size)
        batch = on_device(task.mock_batch(min(batch_size, share)), device)
        batches = [batch] * whole
        if rest:
            batches.append({name: column[:rest] for name, column in batch.items()})
        return batches


def on_device(batch: Batch, device: torch.device) -> Batch:
    return {
        name: torch.as_tensor(column).to(device, non_blocking=True)
        for name, column in batch.items()
    }


def _collate(batches_held: int, rows: list[dict[str, Any]]) -> Any:
    """Tensors leave a DataLoader's process through /dev/shm, which Docker limits to 64 MB.

    Where they would not fit, arrays go through its pipe.
    """
    size = len(rows) * sum(getattr(value, "nbytes", 0) for value in rows[0].values())
    if get_worker_info() and batches_held * size > shutil.disk_usage("/dev/shm").total:
        return {name: np.stack([np.asarray(row[name]) for row in rows]) for name in rows[0]}
    return default_collate(rows)


@dataclass(frozen=True)
class _Passes:
    one_pass: Callable[[], Iterator[Batch]]
    set_epoch: Callable[[int], None]

    def __iter__(self) -> Iterator[Batch]:
        return self.one_pass()


class _Rows(IterableDataset[Any]):
    """A rank's rows. `set_epoch` cannot reach the copy in a process, so that counts by itself."""

    def __init__(self, task: Task, split: str, shuffle_buffer: int) -> None:
        context = ray.train.get_context()
        self._rank, self._ranks = context.get_world_rank(), context.get_world_size()
        # multiprocessing's own pickle cannot carry a class from a test's module.
        self._task = cloudpickle.dumps(task)
        self._split, self._buffer = split, shuffle_buffer
        self._epoch = 0

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def __iter__(self) -> Iterator[Any]:
        epoch, self._epoch = self._epoch, self._epoch + 1
        info = get_worker_info()
        process, processes = (info.id, info.num_workers) if info else (0, 1)
        shard, shards = self._rank * processes + process, self._ranks * processes
        seed = epoch * shards + shard
        if info:  # Random transforms come out the same when the epoch is begun again.
            for set_seed in (torch.manual_seed, np.random.seed, random.seed):
                set_seed(seed)
        task: Task = cloudpickle.loads(self._task)
        rows = iter(task.read(self._split, shard, shards, epoch))
        return _shuffled(rows, self._buffer, seed) if self._buffer else rows


def _shuffled(rows: Iterator[Any], size: int, seed: int) -> Iterator[Any]:
    chance = random.Random(seed)
    held = list(itertools.islice(rows, size))
    for row in rows:
        place = chance.randrange(size)
        yield held[place]
        held[place] = row
    chance.shuffle(held)
    yield from held
