"""Runs a function of ours around a trainer's train function."""

import copy
import functools
from collections.abc import Callable
from typing import Any

from pytest_raytrain.errors import RaytrainError


def train_function(trainer: Any) -> Callable[..., Any]:
    train_fn: Callable[..., Any] | None = getattr(trainer, "train_loop_per_worker", None)
    if not callable(train_fn):
        raise RaytrainError(
            "Expected a Ray Train V2 trainer with a train function, such as make_trainer or "
            f"TorchTrainer gives; not a {type(trainer).__name__}."
        )
    return train_fn


def wrapped(trainer: Any, around: Callable[[Callable[[], Any]], Any]) -> Any:
    """Returns a copy of the trainer, whose workers call `around` with their own train function."""
    train_fn = train_function(trainer)

    # Ray reads the signature, to see whether to pass the config.
    @functools.wraps(train_fn, updated=())
    def outer(*config: Any) -> Any:
        return around(functools.partial(train_fn, *config))

    twin = copy.copy(trainer)
    twin.train_loop_per_worker = outer
    return twin
