"""Counts a test's work: one whole pass, or the start of a stream or a training."""

import contextlib
import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from pytest_raytrain.measure.batches import TimedPass
from pytest_raytrain.measure.counting.first_steps import CountedSteps, FirstSteps
from pytest_raytrain.measure.counting.pipelines import (
    add_repeats,
    add_running,
    add_whole_runs,
    has_read_ahead,
)
from pytest_raytrain.measure.counting.tensors import add_tensor_work
from pytest_raytrain.measure.counting.totals import Totals, new_totals
from pytest_raytrain.model.counts import NOMINAL_ROWS, PIPELINE_RUNS, STORE_BYTES, STORE_REQUESTS
from pytest_raytrain.model.measurement import Count
from pytest_raytrain.process.tensors.steps import StepCounter
from pytest_raytrain.process.tensors.work import TensorStep
from pytest_raytrain.ray_compat.datasets.dataset_run import DatasetRun, Sighting
from pytest_raytrain.ray_compat.datasets.observer import FIRST_TASKS, Listener, listening

Counts = dict[str, Count]


class StoreTraffic(NamedTuple):
    """An embedded store's totals so far, by the kind of request and by the direction."""

    requests: Mapping[str, float]
    bytes: Mapping[str, float]


class _Runs(Listener):
    """Has the steps of this process's datasets counted in their tasks."""

    def __init__(self, most_tasks: float) -> None:
        self._most_tasks = most_tasks
        self._runs: list[DatasetRun] = []

    def tasks_to_count(self) -> float:
        return self._most_tasks

    def starts(self, run: DatasetRun) -> None:
        if self._most_tasks:
            self._runs.append(run)

    def count_no_further_runs(self) -> None:
        self._most_tasks = 0

    def sightings(self) -> list[Sighting]:
        return [run.sighting(with_sources=False) for run in list(self._runs)]


def counted_pass(one_pass: Callable[[], TimedPass]) -> TimedPass:
    """Returns the pass with its counts. It is slower for them, and so must not be timed."""
    runs, counter = _Runs(math.inf), StepCounter()
    with listening(runs):
        counter.begin()
        try:
            timed = one_pass()
        except BaseException:
            counter.end(rows=0)
            raise
        counter.end(timed.rows)
    sightings = runs.sightings()
    counts = of_a_pass(sightings, counter.steps, timed.rows)
    return replace(timed, counts=counts, has_read_ahead=has_read_ahead(sightings))


def of_a_pass(sightings: Sequence[Sighting], steps: Sequence[TensorStep], rows: int) -> Counts:
    if rows <= 0:
        return {}
    totals = new_totals()
    add_whole_runs(totals, sightings)
    add_tensor_work(totals, steps, rows)
    counts = _counts(totals, rows)
    if rows_of_one_run := add_repeats(totals, sightings):
        counts[PIPELINE_RUNS] = totals[PIPELINE_RUNS].as_count(rows_of_one_run)
    return counts


def of_the_store(before: StoreTraffic, after: StoreTraffic, rows: int) -> Counts:
    totals = new_totals()
    for name, earlier, later in zip((STORE_REQUESTS, STORE_BYTES), before, after, strict=True):
        for place, value in later.items():
            totals[name].add(place, None, value - earlier.get(place, 0.0))
        # Ray Data reads and writes in more parts where it has more CPUs.
        totals[name].only_with = f"{_cpus():g} CPUs"
    return _counts(totals, rows) if totals[STORE_REQUESTS].value else {}


def of_a_start(first: CountedSteps, sightings: Sequence[Sighting]) -> Counts:
    """Returns the counts of a stream or a training, from its first steps and its datasets."""
    totals, rows = new_totals(), sum(step.rows for step in first.steps)
    if not rows:
        return {}
    add_tensor_work(totals, first.steps, NOMINAL_ROWS)
    # A dataset that gave fewer rows than the steps took, such as a mean, does not feed them.
    feeding = [seen for seen in sightings if (seen.execution.rows_out or 0) >= first.batch_rows]
    if writing := [seen for seen in sightings if seen.writes and not seen.has_ended]:
        add_running(totals, writing, NOMINAL_ROWS)
    else:
        feeding = [seen for seen in feeding if not seen.writes]
        add_running(totals, feeding, NOMINAL_ROWS * first.batch_rows / rows)
    return _counts(totals, NOMINAL_ROWS)


class StreamCounter:
    """Counts a stream's warm-up. A step lasts from the arrival of one batch to that of the next."""

    def __init__(self) -> None:
        self._runs, self._steps = _Runs(FIRST_TASKS), FirstSteps()

    @contextlib.contextmanager
    def counting(self) -> Iterator[None]:
        with listening(self._runs):
            self._steps.begin()
            try:
                yield
            finally:
                self._steps.end()

    def batch_ready(self, batch: Any, rows: int) -> None:
        if self._steps.is_in_a_step:
            self._steps.takes(batch, rows)
            self._steps.end()
            self._steps.begin()

    def finish(self) -> Counts:
        self._steps.end()
        self._runs.count_no_further_runs()
        return of_a_start(self._steps.counted, self._runs.sightings())


def _cpus() -> float:
    ray = sys.modules.get("ray")
    return float(ray.cluster_resources().get("CPU", 0) if ray and ray.is_initialized() else 0)


def _counts(totals: Totals, rows: float) -> Counts:
    return {name: total.as_count(rows) for name, total in totals.items()}
