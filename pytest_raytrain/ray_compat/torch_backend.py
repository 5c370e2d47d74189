"""Runs our own steps in each train worker, before Ray sets up or ends torch.distributed."""

import contextlib
import copy
import functools
import socket
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from ray.train.torch import TorchConfig

from pytest_raytrain.ray_compat.feature import Feature

_DEVICES = "ray.air._internal.device_manager"
PORTS = Feature(
    "finding a free MASTER_PORT on loopback alone", find="ray.train._internal.utils:find_free_port"
)
LOGICAL_GPUS = Feature(
    "training on logical GPUs",
    manager=f"{_DEVICES}:_torch_device_manager",
    cpu=f"{_DEVICES}.cpu:CPUTorchDeviceManager",
)
_for_good = contextlib.ExitStack()


def meeting_in(folder: Path, config: Any) -> Any:
    """Has the ranks meet in a file. A subclass has a backend of its own, which is left alone.

    torch's TCP store listens on every address, and asks the DNS resolver for each client's name.
    """
    if type(config) is not TorchConfig:
        return config
    PORTS.check()

    def set_up(workers: Any) -> None:
        # Every attempt needs a new file, since a failed one leaves its entries behind.
        workers.execute(_meet_at, f"file://{folder}/ranks-{uuid.uuid4().hex}")
        workers.execute(_find_ports_on_loopback)

    return _before("on_start", set_up, config)


def on_cpu(config: Any) -> Any:
    """Keeps torch on the CPU in workers that hold a logical GPU, which Ray would call `cuda`.

    Ray chooses the device before the train function starts, and uses it again after that ends.
    """
    LOGICAL_GPUS.check()
    config = _before("on_start", lambda workers: workers.execute(_use_cpu), config)
    return _before("on_shutdown", _hide_cuda, config)


def _before(method: str, step: Callable[[Any], object], config: Any) -> Any:
    plain = config.backend_cls

    def with_step(backend: Any, workers: Any, config: Any) -> None:
        step(workers)
        getattr(plain, method)(backend, workers, config)

    backend = type(plain.__name__, (plain,), {method: with_step})
    twin = copy.copy(config)
    twin.__class__ = type(type(config).__name__, (type(config),), {"backend_cls": backend})
    return twin


def _use_cpu() -> None:
    if LOGICAL_GPUS.available:
        _for_good.enter_context(LOGICAL_GPUS.set_to("manager", LOGICAL_GPUS.cpu()))


def _hide_cuda(workers: Any) -> None:
    """Ray 2.55 would empty the CUDA cache of the CPU, which fails. A worker may be dead by now."""

    def hide() -> None:
        torch.cuda.is_available = lambda: False

    workers.execute_async(hide)


def _meet_at(url: str) -> None:
    """Ray accepts only its own two methods, so this changes the call that it is about to make."""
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
        with socket.socket() as listener:
            listener.bind(("127.0.0.1", 0))
            return int(listener.getsockname()[1])

    _for_good.enter_context(PORTS.set_to("find", free_port))
