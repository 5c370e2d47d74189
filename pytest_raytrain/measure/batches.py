"""Times one call, or one pass over batches."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.measure.events import Events, Pass
from pytest_raytrain.measure.instruments.gpu_use import allocations, forget_allocations
from pytest_raytrain.measure.lazy import is_a_dataset
from pytest_raytrain.measure.rows import whole
from pytest_raytrain.model.accelerators import UTILISATION, Step, step_seconds
from pytest_raytrain.model.measurement import FIRST_BATCH, Count
from pytest_raytrain.model.stage_seconds import (
    FILLING,
    OUTSIDE,
    PLANNING,
    RUNNING,
    STEP,
    WAITED,
    YIELDED,
    StageTotals,
)
from pytest_raytrain.process.clock import monotonic
from pytest_raytrain.process.cuda import wait_for_gpu
from pytest_raytrain.ray_compat.datasets.timings import timing_datasets


@dataclass(frozen=True)
class TimedPass:
    rows: int
    seconds: float
    batches: int | None = None
    samples: dict[str, float] = field(default_factory=dict)
    stage_totals: StageTotals = field(default_factory=StageTotals)
    remark: str | None = None
    """The user should know this of the rows that were counted."""
    counts: dict[str, Count] | None = None
    has_read_ahead: bool = False
    """Whether a counted pass may have read more than it used, by an amount that varies."""


def time_after_gpu() -> float:
    wait_for_gpu()
    return monotonic()


def _returned_rows(returned: object) -> int:
    return whole(returned, "The measured function must return the rows it processed")


def time_call(
    fn: Callable[[], object], rows_of: Callable[[Any], int] = _returned_rows
) -> TimedPass:
    """`rows_of` gets what `fn` returned, once the clock has stopped."""
    forget_allocations()
    with timing_datasets() as timings:
        start = time_after_gpu()
        returned = fn()
        seconds = time_after_gpu() - start
        totals = timings.totals_of_a_call()
    totals = of_a_call(totals, seconds)
    return TimedPass(rows_of(returned), seconds, samples=allocations(), stage_totals=totals)


def of_a_call(totals: StageTotals, seconds: float) -> StageTotals:
    """Adds the caller's own time to the totals of the datasets that it ran, if it ran any."""
    if not totals.seconds:
        return totals
    running_s, step_s = totals.seconds_of(RUNNING), totals.seconds_of(YIELDED)
    outside_s = seconds - max(running_s, step_s)
    return totals.with_seconds({STEP: step_s, WAITED: running_s - step_s, OUTSIDE: outside_s})


def refuse_a_dataset(given: object) -> None:
    if is_a_dataset(given):
        raise RaytrainError(
            "A dataset is not its batches. Pass `lambda: dataset.iter_batches()`, or the "
            "iteration that your code uses. To measure a write, use throughput.job."
        )


def batches_from(make_batches: Callable[[], Iterable[Any]]) -> Iterable[Any]:
    batches = make_batches()
    refuse_a_dataset(batches)
    if not (isinstance(batches, Iterable) or hasattr(batches, "__getitem__")):
        raise RaytrainError(
            f"The function must return batches to iterate over, not a {type(batches).__name__}. "
            "If it does the work itself, as a write does, pass it to throughput.job."
        )
    return batches


def time_batches(
    make_batches: Callable[[], Iterable[Any]], step_s: Step, count: Callable[[Any], int] | None
) -> TimedPass:
    pass_, rows, waits, slept_s = Pass(count=count), 0, [], 0.0
    forget_allocations()
    with timing_datasets() as timings:
        start = time_after_gpu()
        batches = batches_from(make_batches)
        make_s = time_after_gpu() - start
        planning_s = max(0.0, make_s - timings.mark()().seconds_of(RUNNING))
        for _ in Events(monotonic).follow(batches, pass_):
            waits.append(pass_.got - pass_.asked)
            rows += pass_.rows
            if step_s:
                time.sleep(due_s := step_seconds(step_s, pass_.rows))
                slept_s += due_s
        totals = timings.mark()()
    if waits:
        waits[0] += make_s
    if PLANNING in totals.seconds:  # Making the dataset may list its files, or read their schema.
        totals = totals.plus(StageTotals(seconds={PLANNING: planning_s, FILLING: planning_s}))
    seconds = pass_.got - start
    totals = with_step(totals, seconds, stepping_s=pass_.asked - start - sum(waits))
    # As in MLPerf Storage, the wait for the first batch does not count against the accelerator.
    samples = wait_samples(waits) | allocations() | utilisation(slept_s, seconds - sum(waits[:1]))
    return TimedPass(rows, seconds, batches=len(waits), samples=samples, stage_totals=totals)


def utilisation(steps_s: float, seconds: float) -> dict[str, float]:
    """Returns the utilisation of the emulated accelerator, if there is one."""
    return {UTILISATION: steps_s / max(steps_s, seconds)} if steps_s else {}


def with_step(totals: StageTotals, seconds: float, stepping_s: float) -> StageTotals:
    # What a generator around Ray Data's iterator does with a batch is part of the step.
    step_s = min(seconds, max(stepping_s, totals.seconds_of(YIELDED)))
    return totals.with_seconds({STEP: step_s, WAITED: seconds - step_s})


def wait_samples(waits: Sequence[float], *, from_the_start: bool = True) -> dict[str, float]:
    samples = {FIRST_BATCH: waits[0]} if waits and from_the_start else {}
    if later := sorted(waits[len(samples) :]):
        samples["p99_batch_wait_s"] = later[math.ceil(0.99 * len(later)) - 1]
    return samples
