"""Which of a pipeline's limits holds its rate, and why."""

from typing import NamedTuple

from pytest_raytrain.explain.pipeline import Limit, Pipeline
from pytest_raytrain.explain.settings import has_too_few_blocks
from pytest_raytrain.model.explanation import FED, Reason
from pytest_raytrain.model.stage_seconds import COLLATE, SCHEDULING, STEP

# A limit that is busy for less of the time does not explain the rate.
_FULL = 0.7
# Cores that are this busy leave too little for a further task.
_NO_SPARE_CORES = 0.8
# Tasks that compute for less of their time are mostly waiting.
_COMPUTES = 0.5


class Bottleneck(NamedTuple):
    stage: str
    reason: Reason
    limit: Limit | None
    """The fullest limit. The stage is one of its own, unless something serial takes longer."""


def find_bottleneck(pipeline: Pipeline) -> Bottleneck:
    limit = _fullest(pipeline)
    serial = pipeline.serial
    if serial and max(serial.values()) > (min(limit.row_s, pipeline.running_s) if limit else 0.0):
        stage = max(serial, key=serial.__getitem__)
        is_held = stage == SCHEDULING[1] and limit and _is_held_back(pipeline, limit)
        if not is_held:
            return Bottleneck(stage, "cost", limit)
    if limit is None:
        return Bottleneck(STEP[1], "cost", None)
    if limit.of != "cores":
        return Bottleneck(limit.largest, _reason(pipeline, limit), limit)
    # The loop starves, so it is not named even if it computes more than any stage before it.
    loop = pipeline.limit("loop")
    others = limit.seconds.keys() - (loop.seconds if loop else ())
    stage = max(sorted(others), key=limit.seconds.__getitem__, default=limit.largest)
    return Bottleneck(stage, "cores", limit)


def _fullest(pipeline: Pipeline) -> Limit | None:
    # A consumer that starves is not what holds the rate, however much of the time it takes.
    if pipeline.starved is not None and pipeline.starved <= 1 - FED:
        return pipeline.limit("loop")
    others = [limit for limit in pipeline.limits if limit.of not in ("loop", "cores")]
    fullest = max(others, key=lambda limit: limit.row_s, default=pipeline.limit("loop"))
    cores = pipeline.limit("cores")
    if fullest is None or fullest.of == "loader" or cores is None:
        return fullest
    # CPU time that is mostly no stage's, such as a subprocess's, cannot say which stage it is for.
    is_crowded = _has_no_spare_cores(pipeline) and cores.work_s > cores.overhead_s
    is_crowded &= not cores.seconds.keys().isdisjoint(fullest.seconds)
    # A start keeps the cores busy too, so only their share of the running time counts.
    cores_s = cores.row_s * pipeline.running_s / pipeline.row_s
    return cores if is_crowded and cores_s > fullest.row_s else fullest


def _has_no_spare_cores(pipeline: Pipeline) -> bool:
    cores = pipeline.limit("cores")
    return cores is not None and cores.row_s >= _NO_SPARE_CORES * pipeline.row_s


def _reason(pipeline: Pipeline, limit: Limit) -> Reason:
    if limit.of in ("loop", "loader", "iterator"):
        return "cost"
    if limit.row_s < _FULL * pipeline.running_s:
        if 2 * pipeline.first_batch_s > (pipeline.starved or 1.0) * pipeline.row_s:
            return "start"
        return "backpressure" if _is_held_back(pipeline, limit) else "unclear"
    if limit.overhead_s > limit.work_s:
        return "scheduling"
    share = pipeline.computing(limit.largest)
    is_capped = limit.operator is not None or limit.of != "tasks"
    if share is None or not is_capped:
        return "cost"
    if share < _COMPUTES and pipeline.kinds[limit.largest] == "reading":
        return "store"
    if _has_no_spare_cores(pipeline):
        return "cores"
    if has_too_few_blocks(pipeline, limit):
        return "blocks"
    # Further threads may only share Python's GIL.
    return "cost" if limit.largest == COLLATE and share >= _COMPUTES else "parallelism"


def _is_held_back(pipeline: Pipeline, limit: Limit) -> bool:
    # Ray also reports backpressure for an operator that runs all the tasks that it may, so the
    # backpressure must cover half of the idle time too.
    idle_s = pipeline.running_s - limit.row_s
    operators = (other.operator for other in pipeline.limits if other.operator)
    held_s = max((operator.backpressure_s for operator in operators), default=0.0)
    return limit.of in ("tasks", "cpus") and held_s > limit.row_s + idle_s / 2
