"""Gating a marked test that leaves the timing to pytest-benchmark."""

import logging
import sys
from collections.abc import Generator
from functools import partial
from typing import Any

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.measure.batches import time_call
from pytest_raytrain.measure.counting.work import Counts, counted_pass
from pytest_raytrain.measure.instruments import Instrument
from pytest_raytrain.measure.lazy import lazy_part
from pytest_raytrain.measure.loop import Harness
from pytest_raytrain.measure.measured_test import MeasuredTest
from pytest_raytrain.measure.records import RunRecord
from pytest_raytrain.model.measurement import BENCHMARK, Round, Run
from pytest_raytrain.plugin.other_plugins.benchmark_adapter import PlainCall, intercept
from pytest_raytrain.plugin.other_plugins.benchmark_rounds import STRETCH_S, BenchmarkRounds

_log = logging.getLogger(__name__)


def measure_calls(fixture: Any, test: MeasuredTest, max_rounds: int) -> None:
    def measure(call: PlainCall) -> None:
        source = partial(_pedantic if call.pedantic else _calibrated, call, max_rounds)
        if call.is_coroutine_function:
            raise _measures_nothing("a coroutine")
        test.measure(BENCHMARK, source, "calls", None, repeats=call.pedantic)

    intercept(fixture, measure)


def _check_result(call: PlainCall) -> None:
    if lazy := lazy_part(call.last_returned):
        raise _measures_nothing(lazy)


def _measures_nothing(lazy: str) -> RaytrainError:
    return RaytrainError(
        f"The benchmarked function returns {lazy}, so its work is not done within the call that is "
        "timed. Finish it there, as with asyncio.run(), list(), ray.get() or materialize(). To "
        "time only the making of it, return nothing."
    )


def _calibrated(
    call: PlainCall, max_rounds: int, harness: Harness, instruments: Instrument
) -> Generator[list[RunRecord]]:
    """Makes rounds of pytest-benchmark's own timings, and then of more such timings."""
    one_call = partial(time_call, call.run_once, lambda _: 1)
    counts: Counts = {}
    first_call = None
    if not harness.once:
        # pytest-benchmark's calibration would hide the one call that finds its input untouched.
        first_call = Round(rows=1, seconds=max(one_call().seconds, 1e-12))
        _check_result(call)
    # A further call is worth its time only where there may be something to count.
    if harness.once or not sys.modules.keys().isdisjoint({"torch", "ray.data"}):
        counted = counted_pass(one_call)
        _check_result(call)
        if harness.doubts(counted):
            counted = counted_pass(one_call)
        counts = counted.counts or {}
        if harness.once:
            once = Round(rows=1, seconds=max(counted.seconds, 1e-12))
            yield [RunRecord(Run(rounds=[once]), counts=counts)]
            return
    seconds = max(STRETCH_S, call.max_time_s / max_rounds)
    taken = BenchmarkRounds(instruments, call.least_timings / max_rounds, seconds)
    call.run(taken.begin, taken.add)
    _check_result(call)
    known_rounds = 0

    def has_a_new_round() -> bool:
        return len(taken.rounds) > known_rounds

    while True:
        call.go_on(until=has_a_new_round)
        known_rounds = len(taken.rounds)
        yield [RunRecord(Run(rounds=list(taken.rounds), warm_up=first_call), counts=counts)]


def _pedantic(
    call: PlainCall, max_rounds: int, _: Harness, instruments: Instrument
) -> Generator[list[RunRecord]]:
    """The test has said how often to call its function, so each run is all of those calls."""

    def run() -> RunRecord:
        taken = BenchmarkRounds(instruments, call.least_timings / max_rounds)
        call.run(taken.begin, taken.add)
        taken.end()
        _check_result(call)
        return RunRecord(Run(rounds=taken.rounds))

    records = [run()]
    yield records
    while call.repeatable:
        try:
            records.append(run())
        except Exception:  # Its setup may have had data for no more. The first run then decides.
            _log.debug("The benchmark could not be repeated", exc_info=True)
            return
        yield records
