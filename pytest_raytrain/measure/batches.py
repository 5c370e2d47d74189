"""One timed call, or one timed pass over batches."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from pytest_raytrain.measure.events import Events, Pass
from pytest_raytrain.measure.instruments.gpu_use import allocations, forget_allocations
from pytest_raytrain.measure.rows import whole
from pytest_raytrain.model.accelerators import UTILISATION, Step, step_seconds
from pytest_raytrain.model.measurement import FIRST_BATCH
from pytest_raytrain.model.stage_seconds import (
    FILLING,
    OUTSIDE,
    PLANNING,
    RUNNING,
    STEP,
    WAITED,
    YIELDED,
    StageSeconds,
    add,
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
    stage_s: StageSeconds = field(default_factory=dict)
    remark: str | None = None
    """What the user should know of the rows that were counted."""


def time_after_gpu() -> float:
    wait_for_gpu()
    return monotonic()


def _returned_rows(returned: object) -> int:
    return whole(returned, "The measured function must return the rows it processed")


def time_call(
    fn: Callable[[], object], rows_of: Callable[[Any], int] = _returned_rows
) -> TimedPass:
    """`rows_of` gets what it returned, once the clock has stopped."""
    forget_allocations()
    with timing_datasets() as timings:
        start = time_after_gpu()
        returned = fn()
        seconds = time_after_gpu() - start
        stage_s = timings.mark()()
    stage_s = of_a_call(stage_s, seconds)
    return TimedPass(rows_of(returned), seconds, samples=allocations(), stage_s=stage_s)


def of_a_call(stage_s: StageSeconds, seconds: float) -> StageSeconds:
    """Adds the caller's own time to the accounts of the datasets that it ran."""
    if not stage_s:
        return stage_s
    running, step = stage_s.get(RUNNING, 0.0), stage_s.get(YIELDED, 0.0)
    return stage_s | {STEP: step, WAITED: running - step, OUTSIDE: seconds - max(running, step)}


def time_batches(
    make_batches: Callable[[], Iterable[Any]], step_s: Step, count: Callable[[Any], int] | None
) -> TimedPass:
    one, rows, waits, slept_s = Pass(count=count), 0, [], 0.0
    forget_allocations()
    with timing_datasets() as timings:
        start = time_after_gpu()
        batches = make_batches()
        make_s = time_after_gpu() - start
        planning_s = make_s - timings.mark()().get(RUNNING, 0.0)
        for _ in Events(monotonic).follow(batches, one):
            waits.append(one.got - one.asked)
            rows += one.rows
            if step_s:
                time.sleep(due_s := step_seconds(step_s, one.rows))
                slept_s += due_s
        stage_s = timings.mark()()
    if waits:
        waits[0] += make_s
    if PLANNING in stage_s:  # Making the dataset may list its files, or read their schema.
        add(stage_s, dict.fromkeys([PLANNING, FILLING], max(0.0, planning_s)))
    seconds, stepping = one.got - start, one.asked - start - sum(waits)
    stage_s = with_step(stage_s, seconds, stepping)
    # As in MLPerf Storage, the wait for the first batch does not count against the accelerator.
    samples = wait_samples(waits) | allocations() | utilisation(slept_s, seconds - sum(waits[:1]))
    return TimedPass(rows, seconds, len(waits), samples, stage_s)


def utilisation(steps_s: float, seconds: float) -> dict[str, float]:
    """Of an emulated accelerator, if there is one."""
    return {UTILISATION: steps_s / max(steps_s, seconds)} if steps_s else {}


def with_step(stage_s: StageSeconds, seconds: float, stepping_s: float) -> StageSeconds:
    # What a generator around Ray Data's iterator does with a batch is part of the step.
    step = min(seconds, max(stepping_s, stage_s.get(YIELDED, 0.0)))
    return stage_s | {STEP: step, WAITED: seconds - step}


def wait_samples(waits: Sequence[float], *, from_the_start: bool = True) -> dict[str, float]:
    samples = {FIRST_BATCH: waits[0]} if waits and from_the_start else {}
    if later := sorted(waits[len(samples) :]):
        samples["p99_batch_wait_s"] = later[math.ceil(0.99 * len(later)) - 1]
    return samples
