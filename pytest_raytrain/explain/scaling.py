"""A job's fixed seconds apart from its cost a row, and its rate on a much larger input."""

import math
from dataclasses import replace

from pytest_raytrain.explain.pipeline import Limit, Pipeline
from pytest_raytrain.explain.predictions import AGREEMENT
from pytest_raytrain.model.explanation import LARGER, Scaling
from pytest_raytrain.model.stage_seconds import SCHEDULING


def scaling_of(pipeline: Pipeline) -> Scaling | None:
    """One size cannot show whether the shorter phases grow with the input, so both are allowed."""
    if not (pipeline.has_phases and pipeline.limits):
        return None
    fixed_s = sum(
        seconds
        for name, seconds in pipeline.serial.items()
        if pipeline.kinds[name] == "start-up" and name != SCHEDULING[1]
    )
    fixed_s = min(fixed_s, pipeline.row_s - pipeline.running_s)
    # The cores' overhead is of the whole job, and so has that of its start.
    limits = [replace(it, overhead={}) if it.of == "cores" else it for it in pipeline.limits]
    limit_s = min(pipeline.running_s, max(limit.row_s for limit in limits))
    rest_s = max(0.0, pipeline.row_s - fixed_s - limit_s)
    wide = list(map(_with_enough_tasks, limits))
    # Ray joins small files into one block, so a larger input need not come in more blocks.
    surely = [_with_enough_tasks(it) if _joins_blocks(it) else it for it in limits]
    slowest_s = min(limit_s, max(limit.row_s for limit in surely)) + rest_s + fixed_s / LARGER
    working_s = min(limit_s, max(limit.work_s / limit.lanes for limit in wide))
    fastest_s = working_s + (pipeline.row_s - working_s) / LARGER
    fastest_s = min(fastest_s, slowest_s)
    if slowest_s <= AGREEMENT * fastest_s:
        slowest_s = fastest_s = math.sqrt(slowest_s * fastest_s)
    return Scaling(
        fixed_s=fixed_s / pipeline.starts,
        s_per_row=pipeline.row_s - fixed_s,
        least_rows_per_s=1 / slowest_s,
        most_rows_per_s=1 / fastest_s,
    )


def _joins_blocks(limit: Limit) -> bool:
    """Returns whether its batches hold several blocks, so that more rows make more tasks."""
    operator = limit.operator
    return bool(operator and (operator.blocks_in or 0) > (operator.tasks or math.inf))


def _with_enough_tasks(limit: Limit) -> Limit:
    """A larger input has a task for each worker that its settings allow."""
    if limit.operator and limit.operator.most_tasks:
        return replace(limit, lanes=limit.operator.most_tasks)
    return limit
