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
        """On the driver: what Ray Train is to split among the workers."""
        return {}

    @abstractmethod
    def batches(
        self, task: Task, split: str, batch_size: int, device: torch.device
    ) -> Iterable[Batch]:
        """On a worker, once for each split: its batches on `device`, to be iterated every epoch.

        If that has a `set_epoch`, the loop calls it before each train pass.
        """


@dataclass(frozen=True, kw_only=True)
class RayDataLoader(Loader):
    shuffle_buffer: int = 0
    """Rows, for `train`."""
    prefetch_batches: int = 1
    block_bytes: int | None = None
    """For `train`, in place of Ray's size."""
    ray_resume: bool = False
    """Resume in the middle of an epoch by Ray's `DatasetCheckpointConfig`."""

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
        found: Iterable[Batch] = shard.iter_torch_batches(
            batch_size=batch_size,
            prefetch_batches=self.prefetch_batches,
            local_shuffle_buffer_size=self.shuffle_buffer * (split == "train") or None,
            device=device,
        )
        return found


@dataclass(frozen=True, kw_only=True)
class TorchLoader(Loader):
    repeatable = True

    processes: int = 1
    """The DataLoader's, for each rank."""
    shuffle_buffer: int = 0
    prefetch_batches: int = 2

    def batches(
        self, task: Task, split: str, batch_size: int, device: torch.device
    ) -> Iterable[Batch]:
        rows = _Rows(task, split, self.shuffle_buffer * (split == "train"))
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
            # Or it would draw from the model's, at moments that differ after a restart.
            generator=torch.Generator(),
        )
        return _Passes(lambda: (on_device(batch, device) for batch in loader), rows.set_epoch)


@dataclass(frozen=True)
class MockLoader(Loader):
    """One preallocated batch, again and again: the rate that no loader can beat."""

    repeatable = True

    def batches(
        self, task: Task, split: str, batch_size: int, device: torch.device
    ) -> Iterable[Batch]:
        share = task.rows()[split] // ray.train.get_context().get_world_size()
        whole, rest = divmod(share, batch_size)
        batch = on_device(task.mock_batch(min(batch_size, share)), device)
        tail = [{name: column[:rest] for name, column in batch.items()}] * bool(rest)
        return [batch] * whole + tail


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
    """Each of a DataLoader's processes has a copy, and counts on from the epoch it began in."""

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
