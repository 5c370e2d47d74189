"""Brings the values that the ranks' train functions return to the driver."""

from collections.abc import Callable
from functools import partial
from typing import Any

import ray.train
from ray import cloudpickle

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.train.channel import Channel, open_channel
from pytest_raytrain.train.wrapping import wrapped


def values_of(trainer: Any) -> list[Any]:
    """Fits the trainer, and returns the values in the order of the ranks."""
    return _fit(trainer, all_ranks=True)[1]


def result_of(trainer: Any) -> Any:
    """Fits the trainer. The result has rank 0's `return_value`, even where Ray discards that."""
    if hasattr(ray.train.Result, "return_value"):
        return trainer.fit()
    result, values = _fit(trainer, all_ranks=False)
    result.return_value = values[0]
    return result


def _fit(trainer: Any, *, all_ranks: bool) -> tuple[Any, list[Any]]:
    with open_channel(None) as channel:
        result = wrapped(trainer, partial(_send_value, channel, all_ranks=all_ranks)).fit()
        # After a restart, a rank's later value replaces its earlier one.
        values = dict(channel.receive())
    return result, [cloudpickle.loads(values[rank]) for rank in sorted(values)]


def _send_value(channel: Channel[None], train_fn: Callable[[], Any], *, all_ranks: bool) -> None:
    value, rank = train_fn(), ray.train.get_context().get_world_rank()
    if rank > 0 and not all_ranks:
        return
    try:
        # It travels as bytes, so that the channel need not import what the value is made of.
        pickled = cloudpickle.dumps(value)
    except Exception as error:
        raise RaytrainError(f"Rank {rank}'s return value cannot be pickled: {error}.") from None
    channel.send((rank, pickled), wait=True)
