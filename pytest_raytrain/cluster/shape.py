"""What a test asks of a cluster."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.text import digest

MOCK_GPU = "MOCK_GPU"
A100 = "accelerator_type:A100"
# A worker holds this much once it has imported Ray Data and torch.
WORKER_BYTES = 480 * 2**20
_LOGICAL_GPUS = 4
_SMALLEST = {"num_cpus": 0, "num_gpus": 0, "num_nodes": 1, "object_store_memory": 80 * 2**20}


@dataclass(frozen=True, kw_only=True)
class Shape:
    """The counts and the resources are those of each node."""

    kind: str
    num_cpus: int | None = None
    """None shares out the machine's real cores. With more, a pipeline is slow and unsteady."""
    num_gpus: int = 0
    resources: Mapping[str, float] = field(default_factory=dict)
    num_nodes: int = 1
    object_store_memory: int | None = None
    runtime_env: Mapping[str, Any] = field(default_factory=dict)
    fresh: bool = False
    cuda: bool = False
    """This is true if the GPUs are real."""

    def __post_init__(self) -> None:
        for name, smallest in _SMALLEST.items():
            value = getattr(self, name)
            if value is None and name in ("num_cpus", "object_store_memory"):
                continue
            if type(value) is not int or value < smallest:
                raise RaytrainError(
                    f"{name} must be a whole number of {smallest:,} or more, not {value!r}."
                )
        for name, amount in self.resources.items():
            if name in ("CPU", "GPU"):
                raise RaytrainError(f"Give {name}s as num_{name.lower()}s, not in resources.")
            if not isinstance(amount, int | float) or not 0 < amount < math.inf:
                raise RaytrainError(f"The resource {name} needs a positive amount, not {amount!r}.")

    @property
    def label(self) -> str:
        """This is part of a baseline's key. It leaves out the runtime_env, which holds paths."""
        if self.kind != "custom":
            return self.kind
        sizes = [self.num_cpus, self.num_gpus, self.num_nodes, self.object_store_memory]
        resources = {name: float(amount) for name, amount in self.resources.items()}
        return f"custom-{digest([sizes, resources], 6)}"


def cuda_devices() -> list[str]:
    import torch

    with warnings.catch_warnings(action="ignore"):  # `why_no_cuda` gives the reason.
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return [torch.cuda.get_device_name(index) for index in range(count)]


def why_no_cuda() -> str:
    """Gives torch's own reason, such as a driver that is too old for this build."""
    import torch

    finding = f"PyTorch {torch.__version__} finds no CUDA device"
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.cuda.init()  # type: ignore[no-untyped-call]
    except (AssertionError, RuntimeError) as error:
        return f"{finding} ({' '.join(str(error).split()).rstrip('.')})"
    return finding


def local_shape(kind: str) -> Shape:
    """Returns the shape of a named kind of cluster on this machine's devices."""
    if kind == "cpu":
        return Shape(kind=kind)
    if kind == "mock-gpu":
        return Shape(kind=kind, resources={MOCK_GPU: _LOGICAL_GPUS})
    devices = cuda_devices()
    if kind == "gpu":
        return Shape(kind=kind, num_gpus=len(devices), cuda=bool(devices))
    real = bool(devices) and all("A100" in name for name in devices)
    count = len(devices) if real else _LOGICAL_GPUS
    return Shape(kind=kind, num_gpus=count, resources={A100: count}, cuda=real)


def promised_shape(kind: str) -> Shape:
    """Returns the least that someone else's cluster must have to pass as this kind."""
    resources = {"mock-gpu": {MOCK_GPU: 1.0}, "a100": {A100: 0.001}}.get(kind, {})
    num_gpus = 1 if kind in ("gpu", "a100") else 0
    return Shape(kind=kind, num_gpus=num_gpus, resources=resources, cuda=kind == "gpu")
