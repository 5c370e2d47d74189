"""On a local cluster, torch.distributed's ranks meet in a file.

Its TCP store listens on every address, and asks the DNS resolver for the name of each client.
"""

import dataclasses
import functools
import uuid
from pathlib import Path
from typing import Any

import torch.distributed as dist
from ray.train.torch import TorchConfig

from pytest_raytrain.train import ray_private


def in_folder(config: TorchConfig, folder: Path) -> TorchConfig:
    """A subclass has a backend of its own, which is left alone."""
    if type(config) is not TorchConfig:
        return config
    return _FileConfig(**dataclasses.asdict(config), folder=str(folder))


@dataclasses.dataclass
class _FileConfig(TorchConfig):
    folder: str = ""

    @property
    def backend_cls(self) -> type:
        return _FileBackend


class _FileBackend(TorchConfig().backend_cls):  # type: ignore[misc]
    def on_start(self, worker_group: Any, config: _FileConfig) -> None:
        # A new file for every attempt, since a failed one leaves its entries behind.
        worker_group.execute(_meet_at, f"file://{config.folder}/ranks-{uuid.uuid4().hex}")
        worker_group.execute(ray_private.find_ports_on_loopback)
        super().on_start(worker_group, config)


def _meet_at(url: str) -> None:
    """Ray accepts only its own two methods, so change the one call that it is about to make."""
    plain = dist.init_process_group

    @functools.wraps(plain)
    def once(**arguments: Any) -> None:
        dist.init_process_group = plain
        arguments["init_method"] = url
        plain(**arguments)

    dist.init_process_group = once  # type: ignore[assignment]
