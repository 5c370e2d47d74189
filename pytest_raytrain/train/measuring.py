"""One observed fit: each rank sends its events to its observers, and the driver follows."""

import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from typing import Any

import ray
import ray.train

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.gate.model import STARTUP
from pytest_raytrain.measure import fit_details, fit_rounds
from pytest_raytrain.measure.batches import clock
from pytest_raytrain.measure.events import Events, Observer
from pytest_raytrain.measure.fit_monitor import FitMonitor, RankMessage
from pytest_raytrain.measure.instruments import Instrument
from pytest_raytrain.measure.loop import Harness
from pytest_raytrain.measure.meter import Meter
from pytest_raytrain.measure.metered import observing
from pytest_raytrain.measure.records import Fit, RunRecord
from pytest_raytrain.process.clock import monotonic
from pytest_raytrain.ray_compat import data_timings
from pytest_raytrain.ray_compat.train import SHARD_STATISTICS, shard_statistics
from pytest_raytrain.train.channel import Channel, open_channel
from pytest_raytrain.train.guard import guarded_fits
from pytest_raytrain.train.returning import result_of
from pytest_raytrain.train.wrapping import wrapped

_POLL_S = 0.25

FaultInjector = Callable[[], AbstractContextManager[Observer]]
"""Called in each worker."""


def measure_fit(
    trainer: Any, make_s: float, harness: Harness, instruments: Instrument
) -> RunRecord:
    if not ray.is_initialized():
        raise RaytrainError(
            "throughput.fit needs a cluster, and starts none. "
            "Add make_trainer or ray_cluster to the test's arguments."
        )
    if "ray.data" in sys.modules:
        for feature in (data_timings.OPERATORS, data_timings.ITERATORS, SHARD_STATISTICS):
            feature.check()
    monitor = FitMonitor(instruments)
    with guarded_fits(None, harness.timeout_s, harness.give_up), open_channel(None) as channel:
        result, durations = observed_fit(trainer, channel, monitor)
    logs = monitor.logs
    run, metrics = fit_rounds.run_of(logs, monitor.readings, {"make_s": make_s, **durations})
    # A lone round is a cold one, and cannot be compared with warm ones.
    cold = {"warm_up": False} if 0 in fit_rounds.counted_spans(logs) else {}
    fit = Fit(result, fit_details.timers(logs), fit_details.workers(logs), monitor.restarts)
    return RunRecord(run, metrics, {"workers": len(logs), **cold}, fit)


def observed_fit(
    trainer: Any, channel: Channel[Any], monitor: FitMonitor, faults: FaultInjector | None = None
) -> tuple[Any, dict[str, float]]:
    """Ray's result, and the fit's own durations."""
    done = threading.Event()

    def follow() -> None:
        while not done.is_set():
            monitor.hear(channel.receive(_POLL_S))
        monitor.hear(channel.receive())
        monitor.finish()

    trainer = wrapped(trainer, partial(_observed_rank, channel, faults))
    offset = channel.clock_offset()
    with ThreadPoolExecutor(1, "raytrain-monitor") as thread:
        following = thread.submit(follow)
        start = monotonic()
        try:
            result = result_of(trainer)
        finally:
            durations = {"fit_s": monotonic() - start}
            done.set()
        following.result()
    if monitor.logs and not monitor.restarts:
        durations[STARTUP] = max(log.before.start for log in monitor.logs) - offset - start
    return result, durations


def _observed_rank(
    channel: Channel[Any], faults: FaultInjector | None, train_fn: Callable[[], Any]
) -> Any:
    rank, offset = ray.train.get_context().get_world_rank(), channel.clock_offset()
    channel.send(RankMessage(rank), wait=True)

    def shared_clock() -> float:
        return clock() + offset

    with ExitStack() as stack:
        # Under faults the stages are the timeline's, and Ray Data's actors may be dying.
        timings = None if faults else stack.enter_context(data_timings.timing_datasets())
        observers = [stack.enter_context(faults())] if faults else []
        meter = Meter(shared_clock, lambda n: channel.send(RankMessage(rank, round=n)), timings)
        events = Events(shared_clock, [*observers, meter], counts_every_phase=not faults)
        with observing(events):
            value = train_fn()
        log = meter.finish()
    channel.send(RankMessage(rank, round=len(log.rounds)))
    if not faults:
        log.ray_data = shard_statistics() or {}
    channel.send(RankMessage(rank, log=log), wait=True)
    return value
