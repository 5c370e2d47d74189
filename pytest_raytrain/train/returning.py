"""What the ranks' train functions return."""

from collections.abc import Callable
from functools import partial
from typing import Any

import ray.train
from ray import cloudpickle

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.train.channel import Channel, open_channel
from pytest_raytrain.train.wrapping import wrapped


def values_of(trainer: Any) -> list[Any]:
    """Fit it, and return the values in the order of the ranks."""
    return _fit(trainer, _send_value)[1]


def result_of(trainer: Any) -> Any:
    """Fit it. The result has rank 0's `return_value`, also on a Ray that would discard that."""
    if hasattr(ray.train.Result, "return_value"):
        return trainer.fit()
    result, values = _fit(trainer, _send_first_value)
    result.return_value = values[0]
    return result


def _fit(trainer: Any, send: Callable[[Any, Callable[[], Any]], None]) -> tuple[Any, list[Any]]:
    with open_channel(None) as channel:
        result = wrapped(trainer, partial(send, channel)).fit()
        # After a restart, a rank's later value replaces its earlier one.
        values = dict(channel.receive())
    return result, [cloudpickle.loads(values[rank]) for rank in sorted(values)]


def _send_first_value(channel: Channel[None], train_fn: Callable[[], Any]) -> None:
    value = train_fn()
    if ray.train.get_context().get_world_rank() == 0:
        _send_value(channel, lambda: value)


def _send_value(channel: Channel[None], train_fn: Callable[[], Any]) -> None:
    value, rank = train_fn(), ray.train.get_context().get_world_rank()
    try:
        # As bytes, so that the channel need not import what the value is made of.
        pickled = cloudpickle.dumps(value)
    except Exception as error:
        raise RaytrainError(f"Rank {rank}'s return value cannot be pickled: {error}.") from None
    channel.send((rank, pickled), wait=True)
