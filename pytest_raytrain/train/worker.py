"""A train worker's side of a measured fit."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ray
import ray.train

from pytest_raytrain.measure.batches import clock
from pytest_raytrain.measure.laps import RankLog
from pytest_raytrain.measure.meter import Meter
from pytest_raytrain.measure.metered import observing
from pytest_raytrain.measure.ray_private import tapped
from pytest_raytrain.train import ray_private
from pytest_raytrain.train.mailbox import clock_offset


@dataclass(frozen=True)
class Progress:
    """Without a round or a log: the rank has begun."""

    rank: int
    round: int | None = None
    log: RankLog | None = None


def run_metered(mailbox: Any, train_fn: Callable[[], Any]) -> Any:
    rank = ray.train.get_context().get_world_rank()
    offset = clock_offset(mailbox)
    ray.get(mailbox.put.remote(Progress(rank)))
    with tapped() as tap:
        meter = Meter(
            lambda: clock() + offset, lambda n: mailbox.put.remote(Progress(rank, round=n)), tap
        )
        with observing(meter):
            value = train_fn()
        log = meter.finish()
    mailbox.put.remote(Progress(rank, round=len(log.rounds)))
    log.ray_data = ray_private.shard_statistics()
    ray.get(mailbox.put.remote(Progress(rank, log=log)))
    return value
