"""What runs around the train function of an observed fit, in each worker."""

import threading
from collections.abc import Callable, Collection, Hashable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any

import ray
import ray.train
from ray import cloudpickle

from pytest_raytrain.measure.events import Events, Observer
from pytest_raytrain.measure.fits.monitor import RankMessage
from pytest_raytrain.measure.ranks.first_steps import FirstStepsCounter
from pytest_raytrain.measure.ranks.meter import Meter
from pytest_raytrain.measure.ranks.metered import observing
from pytest_raytrain.measure.ranks.rank_log import Evidence, RankLog
from pytest_raytrain.measure.ranks.rank_meters import Limit, Numbering, RankMeters
from pytest_raytrain.measure.ranks.unmetered.loaders import LoaderFinder
from pytest_raytrain.process.clock import monotonic
from pytest_raytrain.process.unwinding import until_cut_short
from pytest_raytrain.ray_compat.datasets.sightings import post_from_this_worker
from pytest_raytrain.ray_compat.datasets.timings import timing_datasets
from pytest_raytrain.ray_compat.train import shard_statistics
from pytest_raytrain.train.agreements import Agreements
from pytest_raytrain.train.channel import Channel

RankFunction = Callable[[Channel[Any], Callable[[], Any]], Any]

_REPORTING_S, _PART_UNREPORTED = 1.0, 0.03


class _Driver:
    """A rank's line to the driver."""

    def __init__(self, channel: Channel[Any], *, reads_shards: bool) -> None:
        self._channel, self._reads_shards = channel, reads_shards
        self._rank, self._offset = ray.train.get_context().get_world_rank(), channel.clock_offset()
        self._round: tuple[int, Numbering] | None = None
        context = ray.get_runtime_context()
        actor, group = cloudpickle.dumps(context.current_actor), context.get_placement_group_id()
        channel.send(RankMessage(self._rank, actor=actor, group=str(group)), wait=True)

    def clock(self) -> float:
        """Returns the time on the clock that all ranks share."""
        return monotonic() + self._offset

    def round_began(self, index: int, numbering: Numbering = (Evidence.METERED, False)) -> None:
        self._round = index, numbering
        self._channel.send(RankMessage(self._rank, round=index, numbering=numbering))

    def agree(self, question: Hashable, answer: bool) -> bool:
        return self._channel.ask(Agreements.first_answer, question, answer)

    def keep_reporting(self, meters: RankMeters, has_returned: threading.Event) -> None:
        """Each report holds all rounds, so they come less often as the training goes on."""
        began = monotonic()
        while not has_returned.wait(max(_REPORTING_S, _PART_UNREPORTED * (monotonic() - began))):
            if log := meters.so_far():
                self._channel.send(RankMessage(self._rank, so_far=log))

    def deliver(self, log: RankLog) -> None:
        if log.ended_early:
            self._channel.tell(Agreements.end)
        elif self._round:
            index, numbering = self._round
            self.round_began(index + 1, numbering)  # This ends the last round.
        if self._reads_shards:
            log.ray_data = shard_statistics() or {}
        self._channel.send(RankMessage(self._rank, log=log), wait=True)


@dataclass(frozen=True)
class RankOrders:
    datasets: Collection[str]
    count: Callable[[Any], int] | None
    limit: Limit | None
    reports_progress: bool = False
    """The rank sends its rounds as it goes, since the run may be ended at any moment."""


def measured_rank(
    orders: RankOrders, channel: Channel[Agreements], train_fn: Callable[[], Any]
) -> Any:
    if channel.ask(Agreements.has_ended):
        return None  # Ray has replaced the workers that we killed.
    driver, has_returned = _Driver(channel, reads_shards=True), threading.Event()
    value = None  # It stays so if the training is cut short.
    post_from_this_worker()
    with timing_datasets() as timings:
        counter = FirstStepsCounter() if ray.train.get_context().get_world_rank() == 0 else None
        meters = RankMeters(driver.clock, driver, timings, orders.datasets, orders.limit, counter)
        events = Events(
            driver.clock, [meters, counter] if counter else [meters], count=orders.count
        )
        finder = LoaderFinder(events, timings, meters.wants_loaders)
        if orders.reports_progress:
            reporting = partial(driver.keep_reporting, meters, has_returned)
            threading.Thread(target=reporting, name="raytrain-progress", daemon=True).start()
        try:
            with observing(events), finder.following(meters.stepped), until_cut_short():
                value = train_fn()
        finally:
            has_returned.set()
        meters.deliver()
    return value


def rank_under_faults(
    faults: Callable[[], AbstractContextManager[Observer]],
    channel: Channel[Any],
    train_fn: Callable[[], Any],
) -> Any:
    """Runs the train function without asking Ray Data for timings, as its actors may be dying."""
    driver = _Driver(channel, reads_shards=False)
    meter = Meter(driver.clock, driver.round_began)
    with faults() as injector:
        with observing(Events(driver.clock, [injector, meter], counts_every_phase=False)):
            value = train_fn()
        log = meter.finish()
    driver.deliver(log)
    return value
