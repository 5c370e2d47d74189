"""How many tasks each of Ray Data's operators may run, and what became of its blocks."""

import math
import time
from typing import Any

from pytest_raytrain.model import stage_seconds as accounts
from pytest_raytrain.model.stage_seconds import StageSeconds
from pytest_raytrain.ray_compat.datasets.operators import (
    OPERATOR_MODULES,
    operator_kind,
    waiting_blocks,
)
from pytest_raytrain.ray_compat.feature import Feature, if_told

LOADS = Feature(
    "predicting the rate of a pipeline",
    with_actors=f"{OPERATOR_MODULES}.actor_pool_map_operator:ActorPoolMapOperator",
)


@LOADS.or_else(None)
def settings_of(executor: Any, operator: Any, name: str) -> StageSeconds:
    """What each of its blocks adds to the accounts."""
    # The method that returns this may ask another process.
    limits, task = (
        executor._resource_manager._global_limits,
        operator.per_task_resource_allocation(),
    )
    pools = filter(_is_fixed_pool, executor._topology)
    free_cpus = max(0.0, limits.cpu - sum(map(_pool_cpus, pools)))
    most = operator.get_max_concurrency_limit() or math.inf
    kept_cpus = 0.0
    if not _is_fixed_pool(operator):
        kept_cpus = _kept_for_others(executor, operator, limits.cpu)
        for each, offered in ((task.cpu, free_cpus - kept_cpus), (task.gpu, limits.gpu)):
            if each and offered < math.inf:
                most = min(most, max(1, math.floor(offered / each + 1e-6)))
    found = {
        accounts.SEEN: 1.0,
        accounts.MOST_TASKS: most,
        accounts.NUM_CPUS: task.cpu,
        accounts.FREE_CPUS: free_cpus,
        accounts.KEPT_CPUS: kept_cpus,
        accounts.FIXED_POOL: float(_is_fixed_pool(operator)),
    }
    return {(kind, name): value for kind, value in found.items() if value < math.inf}


def _kept_for_others(executor: Any, operator: Any, cpus: float) -> float:
    """Ray Data reserves a part of the CPUs in equal shares, and at least one task for each."""
    context = executor._data_context
    if not context.op_resource_reservation_enabled:
        return 0.0
    eligible = list(filter(executor._resource_manager.is_op_eligible, executor._topology))
    share, kept = context.op_resource_reservation_ratio * cpus / max(1, len(eligible)), 0.0
    for other in eligible:
        if other is not operator and not _is_fixed_pool(other):
            least, most = other.min_max_resource_requirements()
            kept += min(max(share, least.cpu), most.cpu)
    return kept


def _is_fixed_pool(operator: Any) -> bool:
    if not isinstance(operator, LOADS.with_actors):
        return False
    return bool(operator._actor_pool.min_size() == operator._actor_pool.max_size())


def _pool_cpus(operator: Any) -> float:
    return float(operator._actor_pool.max_size() * operator.min_scheduling_resources().cpu)


@LOADS.or_else(None)
def flow_of(executor: Any, operator: Any, name: str) -> StageSeconds:
    """Its totals since the dataset began. The last operator's rows are the dataset's."""
    metrics = operator.metrics
    made, part = metrics.num_task_outputs_generated, _part_delivered(executor, operator)
    held_s = max(_backpressure_s(metrics, "submission"), _backpressure_s(metrics, "output"))
    return {
        (accounts.MADE, name): made,
        (accounts.USED, name): made * part,
        accounts.DELIVERED: metrics.rows_task_outputs_generated * part,
        (accounts.TASKS, name): metrics.num_tasks_finished,
        (accounts.SUBMITTED, name): _submitted_s(operator),
        (accounts.BACKPRESSURE, name): held_s,
    }


def _submitted_s(operator: Any) -> float:
    """A task keeps its CPUs until Ray Data's loop sees it end, up to 0.2 s after its work has."""
    if isinstance(operator, LOADS.with_actors):  # An actor has tasks queued, and does not wait.
        return 0.0
    metrics, now = operator.metrics, time.perf_counter()
    running_s = sum(now - task.start_time for task in list(metrics._running_tasks.values()))
    blocked_s = if_told(metrics, "task_output_backpressure_time_s", 0.0)
    return float(if_told(metrics, "task_completion_time_s", 0.0) + running_s - blocked_s)


def _backpressure_s(metrics: Any, of: str) -> float:
    """Ray adds a spell to its total only once that has ended."""
    since = getattr(metrics, f"_task_{of}_backpressure_start_time")
    lasting_s = time.perf_counter() - since if since > 0 else 0.0
    return float(getattr(metrics, f"task_{of}_backpressure_time") + max(0.0, lasting_s))


@LOADS.or_else(0.0)
def part_through(executor: Any) -> float:
    """Returns the part of its sources' rows so far that a running dataset has done with."""
    parts = []
    for source in (operator for operator in executor._topology if not operator.input_dependencies):
        first = source
        # What comes before a read are only its tasks or its files.
        while first.output_dependencies and _is_a_read(first.output_dependencies[0]):
            first = first.output_dependencies[0]
        parts.append(_part_delivered(executor, first))
    return min(parts)


def _is_a_read(operator: Any) -> bool:
    return operator_kind(operator.name) in (accounts.READ, accounts.START_UP)


def _part_delivered(executor: Any, operator: Any) -> float:
    """Of the blocks that it has made, the part that waits in no queue from here to the end."""
    # A dataset that has made its last block is consumed to its end, and leaves nothing over.
    if executor._shutdown:
        return 1.0
    part, made = 1.0, operator.metrics.block_outputs_taken
    while True:
        # A limit or a split has no tasks, and its queue holds the blocks of the operator before it.
        made = operator.metrics.num_task_outputs_generated or made
        if made:
            part *= max(0.0, 1 - waiting_blocks(operator, executor._topology[operator]) / made)
        if not operator.output_dependencies:
            return part
        operator = operator.output_dependencies[0]
