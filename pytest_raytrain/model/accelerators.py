"""Emulated accelerators, whose step is a sleep. This imports only the standard library."""

import math
from typing import Literal

from pytest_raytrain.errors import RaytrainError

Accelerator = Literal[
    "a100-resnet50",
    "h100-resnet50",
    "a100-unet3d",
    "h100-unet3d",
    "a100-cosmoflow",
    "h100-cosmoflow",
]
# Each has its seconds a row: the step that MLPerf Storage gives, over the rows of its batch.
ACCELERATORS = {
    "a100-resnet50": 0.435 / 400,
    "h100-resnet50": 0.224 / 400,
    "a100-unet3d": 0.636 / 7,
    "h100-unet3d": 0.323 / 7,
    "a100-cosmoflow": 0.00551,
    "h100-cosmoflow": 0.0035,
}
UTILISATION = "accelerator_utilisation"

Step = float | Accelerator
"""A step is the seconds for a batch, or the name of an accelerator."""


def step_seconds(step: Step, rows: int) -> float:
    return ACCELERATORS[step] * rows if isinstance(step, str) else step


def check_step(step: object, name: str) -> None:
    is_seconds = isinstance(step, int | float) and 0 <= step < math.inf
    if not is_seconds and not (isinstance(step, str) and step in ACCELERATORS):
        raise RaytrainError(
            f"{name} is a number of seconds, 0 or more, or one of {', '.join(ACCELERATORS)}; "
            f"not {step!r}."
        )
