"""The driver's side of a measured fit: it runs the fit, and follows the ranks' messages."""

import contextlib
import logging
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import ray
import ray.train
from ray import cloudpickle

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.measure.fits.monitor import FitMonitor
from pytest_raytrain.measure.fits.record import limit_for, record_of, with_datasets
from pytest_raytrain.measure.instruments import Instrument
from pytest_raytrain.measure.loop import Harness
from pytest_raytrain.measure.ranks.unmetered import summary
from pytest_raytrain.measure.records import RunRecord
from pytest_raytrain.model.measurement import STARTUP
from pytest_raytrain.process.clock import monotonic
from pytest_raytrain.ray_compat.datasets.observer import CALLBACKS
from pytest_raytrain.ray_compat.datasets.sightings import sighting_datasets
from pytest_raytrain.ray_compat.datasets.timings import ITERATORS
from pytest_raytrain.ray_compat.train import SHARD_STATISTICS
from pytest_raytrain.ray_compat.training_loops import SHARDS
from pytest_raytrain.train.agreements import Agreements
from pytest_raytrain.train.channel import Channel, open_channel
from pytest_raytrain.train.guard import guarded_fits
from pytest_raytrain.train.ranks import RankFunction, RankOrders, measured_rank
from pytest_raytrain.train.returning import result_of
from pytest_raytrain.train.wrapping import train_function, wrapped

_log = logging.getLogger(__name__)
_POLL_S = 0.25
# The ranks have this long to return once we have ended their training.
_GRACE_S = 20


def measure_fit(
    trainer: Any,
    make_s: float,
    harness: Harness,
    instruments: Instrument,
    count: Callable[[Any], int] | None = None,
    train_s: float | None = None,
) -> RunRecord:
    if not ray.is_initialized():
        raise RaytrainError(
            "throughput.fit needs a cluster, and starts none. "
            "Add make_trainer or ray_cluster to the test's arguments."
        )
    train_function(trainer)  # This refuses what is no trainer.
    check_features()
    training = contextlib.ExitStack()
    monitor = FitMonitor(
        instruments, on_begin=lambda: training.enter_context(harness.fresh_workers())
    )
    orders = RankOrders(list(trainer.datasets), count=count, limit=limit_for(harness, train_s))
    with (
        sighting_datasets() as sightings,
        guarded_fits(connection=None, timeout_s=harness.timeout_s, give_up=harness.give_up),
        open_channel(Agreements()) as channel,
        training,
    ):
        try:
            rank = partial(measured_rank, orders)
            result, durations = observed_fit(trainer, channel, monitor, rank)
        except RaytrainError as error:
            if monitor.actors and not monitor.has_rounds:
                error.add_note(summary.NO_ROUND_YET)
            raise
    record = record_of(monitor, monitor.logs, {"make_s": make_s, **durations}, result, train_s)
    return with_datasets(record, monitor.logs, sightings.at_the_end)


def check_features() -> None:
    """Warns in the driver if Ray lacks something that the workers would use."""
    if "ray.data" in sys.modules:
        for feature in (CALLBACKS, ITERATORS, SHARD_STATISTICS, SHARDS):
            feature.check()


def observed_fit(
    trainer: Any,
    channel: Channel[Any],
    monitor: FitMonitor,
    rank: RankFunction,
    *,
    only_watches: bool = False,
) -> tuple[Any, dict[str, float]]:
    """Returns Ray's result, and the fit's own durations.

    With `only_watches`, the fit has its usual outcome whatever becomes of the measurement.
    """
    done, killed = threading.Event(), threading.Event()

    def follow() -> None:
        running_at = monotonic()
        while not done.is_set():
            monitor.hear(channel.receive(_POLL_S))
            if not monitor.was_ended:
                running_at = monotonic()
            elif monotonic() - running_at > _GRACE_S and not killed.is_set():
                # A rank that draws no batches did not end, and waits for those that did.
                killed.set()
                for actor in monitor.actors.values():
                    with contextlib.suppress(ValueError):  # It has ended since.
                        ray.kill(cloudpickle.loads(actor))
        monitor.hear(channel.receive())
        monitor.finish()

    trainer = wrapped(trainer, partial(rank, channel))
    offset = channel.clock_offset()
    with ThreadPoolExecutor(1, "raytrain-monitor") as thread:
        following = thread.submit(follow)
        start = monotonic()
        try:
            result = trainer.fit() if only_watches else result_of(trainer)
        except ray.train.TrainingFailedError:
            if not killed.is_set():
                raise
            result = None
        finally:
            durations = {"fit_s": monotonic() - start}
            done.set()
        if not only_watches:
            following.result()
        elif error := following.exception():
            _log.warning("The training could not be followed to its end: %.200r", error)
    if monitor.logs and not monitor.restarts:
        durations[STARTUP] = max(log.before.start for log in monitor.logs) - offset - start
    return result, durations
