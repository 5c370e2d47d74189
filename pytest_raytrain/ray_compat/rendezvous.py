"""On a local cluster, torch.distributed's ranks meet in a file.

Its TCP store listens on every address, and asks the DNS resolver for the name of each client.
"""

import dataclasses
import functools
import socket
import uuid
from pathlib import Path
from typing import Any

import torch.distributed as dist
from ray.train.torch import TorchConfig

from pytest_raytrain.ray_compat.feature import Feature

PORTS = Feature(
    "finding a free MASTER_PORT on loopback alone", find="ray.train._internal.utils:find_free_port"
)


def in_folder(config: TorchConfig, folder: Path) -> TorchConfig:
    """A subclass has a backend of its own, which is left alone."""
    if type(config) is not TorchConfig:
        return config
    PORTS.check()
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
        worker_group.execute(_find_ports_on_loopback)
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


def _find_ports_on_loopback() -> None:
    """To find a free MASTER_PORT, Ray binds to every address."""

    def free_port(*_: object) -> int:
        with socket.socket() as one:
            one.bind(("127.0.0.1", 0))
            return int(one.getsockname()[1])

    PORTS.patch("find", lambda _: free_port).__enter__()
