"""What limits a measurement's rate, what would raise it, and what its consumer needs."""

from collections.abc import Iterator
from typing import NamedTuple

from pytest_raytrain.explain.bottleneck import Bottleneck, find_bottleneck
from pytest_raytrain.explain.pipeline import Limit, Pipeline, pipeline_of
from pytest_raytrain.explain.predictions import WhatIf, outcomes, predicted
from pytest_raytrain.explain.scaling import scaling_of
from pytest_raytrain.explain.settings import (
    more_lanes,
    more_tasks,
    needs_cpus,
    settings_for_more_lanes,
)
from pytest_raytrain.explain.stages import stages_in
from pytest_raytrain.model.explanation import FED, Explanation, Prediction, Workers
from pytest_raytrain.model.figures import counted_rounds
from pytest_raytrain.model.measurement import Measurement, Round
from pytest_raytrain.model.result import Kind
from pytest_raytrain.model.stage_seconds import COLLATE, SCHEDULING

# A stage that takes less of any limit's time than this has nothing to give.
_NEGLIGIBLE = 0.05
# Ray Data collates in at most so many threads, whatever prefetch_batches is.
_MOST_COLLATE_THREADS = 4


class Explained(NamedTuple):
    bound: Kind
    explanation: Explanation


def explain(now: Measurement, *, on_one_machine: bool = True) -> Explained:
    rounds = counted_rounds(now)
    pipeline = pipeline_of(rounds, on_one_machine=on_one_machine)
    bottleneck, cores = find_bottleneck(pipeline), pipeline.limit("cores")
    stage, runner = bottleneck.stage, _runner(pipeline, bottleneck.stage)
    cpu_s = cores.row_s * cores.lanes if cores else sum(pipeline.cpu.values()) or None
    sees_every_producer = not _misses_a_producer(now, rounds)
    is_known = bottleneck.limit and bottleneck.reason not in ("backpressure", "start", "unclear")
    predictions = []
    if is_known and stage != SCHEDULING[1] and sees_every_producer:
        predictions = list(_predictions(pipeline, bottleneck))
        predictions.sort(key=lambda prediction: -prediction.rows_per_s)
    cores_needed = consumers_fed = None
    if fed_row_s := _fed_row_s(pipeline, now):
        cores_needed = cpu_s and cpu_s / fed_row_s
        # The consumer's own limits are no limit to how many like it the producers could feed.
        alone = WhatIf(without=("loop", "threads", "iterator", "gil"))
        producing_s = max(outcomes(pipeline, bottleneck, alone)).row_s
        if producing_s and sees_every_producer:
            consumers_fed = pipeline.ranks * fed_row_s / producing_s
    settings = None
    if runner and runner.operator and bottleneck.reason in ("parallelism", "blocks"):
        settings = settings_for_more_lanes(pipeline, runner)
    is_fixed = (
        pipeline.starts and pipeline.kinds.get(stage) == "start-up" and stage != SCHEDULING[1]
    )
    lead = pipeline.leads.get(stage)
    if lead and lead.row_s >= pipeline.serial.get(stage, pipeline.running_s):
        lead = None  # The other branch would end sooner even if this stage cost nothing.
    explanation = Explanation(
        bottleneck=stage,
        reason=bottleneck.reason,
        starved=pipeline.starved,
        s_per_row=pipeline.wall.get(stage),
        count=_count(pipeline, runner) if runner else None,
        workers=_workers(runner) if runner else None,
        busy=min(1.0, runner.work_s / runner.lanes / pipeline.running_s) if runner else None,
        computing=pipeline.computing(stage),
        kept_cpus=runner.operator.kept_cpus if runner and runner.operator else None,
        settings=settings,
        fixed_s=pipeline.serial[stage] / pipeline.starts if is_fixed else None,
        rival=lead.rival if lead else None,
        lead_s=lead.row_s / pipeline.starts if lead else None,
        scaling=scaling_of(pipeline),
        cores=cores.lanes if cores else None,
        cpu_s_per_row=cpu_s,
        cores_needed=cores_needed,
        consumers_fed=consumers_fed,
        gains={
            prediction.stage: prediction.rows_per_s * pipeline.row_s - 1
            for prediction in predictions
            if prediction.count is None
        },
        predictions=predictions,
    )
    return Explained(pipeline.kinds.get(stage, "consumer"), explanation)


def _fed_row_s(pipeline: Pipeline, now: Measurement) -> float | None:
    """Returns a row's time at which the consumer is fed, or None if its loop has no step."""
    if (loop := pipeline.limit("loop")) is None:
        return None
    has_step = now.of_fits or "step_s" in now.work or loop.row_s >= _NEGLIGIBLE * pipeline.row_s
    return loop.row_s / FED if has_step else None


def _misses_a_producer(now: Measurement, rounds: list[Round]) -> bool:
    """Returns whether a producer ran ahead in the warm-up and then rested, hiding its cost."""

    def producers(among: list[Round]) -> set[str]:
        return {name for stages in stages_in(among) for name in (*stages.read, *stages.preprocess)}

    staged = stages_in(rounds)
    is_drawn = any(stages.operators and stages.rows_drawn for stages in staged)
    if is_drawn and not any(stages.rows_delivered for stages in staged):
        return True  # All the batches came from one block.
    return not producers([run.warm_up for run in now.runs if run.warm_up]) <= producers(rounds)


def _runner(pipeline: Pipeline, stage: str) -> Limit | None:
    """Returns the tasks or threads that run a stage, if it is known how many there may be."""
    for limit in pipeline.limits:
        if stage in limit.seconds and (limit.operator or (limit.of, stage) == ("threads", COLLATE)):
            return limit
    return None


def _count(pipeline: Pipeline, runner: Limit) -> int:
    return round(runner.lanes if runner.operator else runner.lanes / pipeline.ranks)


def _workers(runner: Limit) -> Workers:
    if runner.operator is None:
        return "thread"
    return "actor" if runner.operator.fixed_pool else "task"


def _predictions(pipeline: Pipeline, bottleneck: Bottleneck) -> Iterator[Prediction]:
    shares = dict(pipeline.serial)
    for limit in pipeline.limits:
        for name, seconds in limit.seconds.items():
            shares[name] = max(shares.get(name, 0.0), seconds / limit.lanes)
    shares.pop(SCHEDULING[1], None)
    for name, seconds in shares.items():
        # The critical path may have waited for a branch beside it, or for something else meanwhile.
        if seconds < _NEGLIGIBLE * pipeline.row_s or name in pipeline.beside:
            continue
        if outcome := predicted(pipeline, bottleneck, WhatIf(free=[name])):
            yield Prediction(
                stage=name, rows_per_s=1 / outcome.row_s, next_bottleneck=outcome.next_bottleneck
            )
        if more := _with_more_workers(pipeline, bottleneck, name):
            yield more


def _with_more_workers(pipeline: Pipeline, bottleneck: Bottleneck, stage: str) -> Prediction | None:
    runner = _runner(pipeline, stage)
    if runner is None or runner.largest != stage:
        return None
    # A store that is slow to answer gives more to more tasks. One that is at its limit does not.
    if bottleneck.reason == "store" and stage == bottleneck.stage:
        return None
    now, operator = _count(pipeline, runner), runner.operator
    count = more_lanes(runner) if operator else 2 * now
    if operator is None and count > _MOST_COLLATE_THREADS:
        return None
    tasks = more_tasks(pipeline, runner)
    halves_cpus = needs_cpus(runner) if operator else False
    change = WhatIf(
        widened=runner.seconds.keys(), times=count / now, tasks=tasks, halves_cpus=halves_cpus
    )
    if not (outcome := predicted(pipeline, bottleneck, change)):
        return None
    return Prediction(
        stage=stage,
        count=count,
        workers=_workers(runner),
        fused_with=[name for name in operator.stages if name != stage] if operator else [],
        needs_cpus=halves_cpus,
        settings=settings_for_more_lanes(pipeline, runner) if operator else None,
        rows_per_s=1 / outcome.row_s,
        next_bottleneck=outcome.next_bottleneck,
    )
