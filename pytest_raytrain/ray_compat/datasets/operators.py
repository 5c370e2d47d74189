"""Reads the state of Ray Data's operators: their queues, their limits and their flow of blocks."""

import math
import time
from typing import Any

from pytest_raytrain.model.stage_seconds import (
    PREPROCESS,
    READ,
    START_UP,
    Backlog,
    LimitSums,
    OperatorTotals,
)
from pytest_raytrain.ray_compat.feature import Feature, if_told

_OPERATORS = "ray.data._internal.execution.operators"
BACKLOGS = Feature(
    "telling when a stream has settled",
    with_tasks=f"{_OPERATORS}.task_pool_map_operator:TaskPoolMapOperator",
    has_queues=f"{_OPERATORS}.base_physical_operator:InternalQueueOperatorMixin",
)
LOADS = Feature(
    "predicting the rate of a pipeline",
    with_actors=f"{_OPERATORS}.actor_pool_map_operator:ActorPoolMapOperator",
)


def operator_kind(name: str) -> str:
    # A listing reads no rows, and mostly waits for the actors that read the files' footers.
    if name.startswith("ListFiles"):
        return START_UP
    return READ if name.startswith(("Read", "Download", "Partition")) else PREPROCESS


@BACKLOGS.or_else(None)
def operator_backlogs(executor: Any) -> dict[str, Backlog]:
    backlogs = {}
    for operator, state in executor._topology.items():
        if operator.input_dependencies and operator_kind(operator.name) != START_UP:
            actors = operator.get_actor_info()
            backlogs[operator.id] = Backlog(
                waiting=_waiting_blocks(operator, state),
                made=operator.metrics.num_task_outputs_generated,
                finished=operator.has_execution_finished(),
                running_actors=actors.running,
                starting_actors=actors.pending,
                working_s=operator.metrics.block_generation_time,
                running_tasks=operator.num_active_tasks(),
                submitted=operator.metrics.num_tasks_submitted,
                overtaking=_overtaking_tasks(operator),
                awaits_limits=not knows_limits(executor),
            )
    return backlogs


def knows_limits(executor: Any) -> bool:
    """Ray Data runs one task at a time until an actor of its own has told it what it may use."""
    return bool(executor._resource_manager._global_limits.object_store_memory)


def _overtaking_tasks(operator: Any) -> range:
    """A task waits for the worker that is started for it, while later ones reuse those that run."""
    if not isinstance(operator, BACKLOGS.with_tasks):
        return range(0)
    latest_ended = operator.metrics.num_tasks_submitted - 1
    running = dict(operator.metrics._running_tasks)
    while latest_ended in running:
        latest_ended -= 1
    silent = [number for number, task in running.items() if not task.num_outputs]
    return range(min(silent, default=latest_ended) + 1, latest_ended + 1)


def _waiting_blocks(operator: Any, state: Any) -> int:
    """Counts the blocks that the operator has made and the next stage has yet to begin on."""
    waiting = int(state.output_queue.num_blocks)
    if isinstance(operator, BACKLOGS.has_queues):
        waiting += operator.internal_output_queue_num_blocks()
    for following in operator.output_dependencies:
        if isinstance(following, BACKLOGS.has_queues):
            waiting += following.internal_input_queue_num_blocks()
    return waiting


@LOADS.or_else(LimitSums())
def limits_of(executor: Any, operator: Any) -> LimitSums:
    """Returns the operator's present limits, as the sums for one block."""
    # The method that returns the cluster's limits may ask another process.
    cluster = executor._resource_manager._global_limits
    task, is_fixed_pool = operator.per_task_resource_allocation(), _is_fixed_pool(operator)
    pools = filter(_is_fixed_pool, executor._topology)
    free_cpus = max(0.0, cluster.cpu - sum(map(_pool_cpus, pools)))
    most_tasks = operator.get_max_concurrency_limit() or math.inf
    kept_cpus = 0.0
    if not is_fixed_pool:
        kept_cpus = _kept_for_others(executor, operator, cluster.cpu)
        for needed, offered in ((task.cpu, free_cpus - kept_cpus), (task.gpu, cluster.gpu)):
            if needed and offered < math.inf:
                most_tasks = min(most_tasks, max(1, math.floor(offered / needed + 1e-6)))
    return LimitSums(
        blocks=1,
        most_tasks=_zero_if_unlimited(most_tasks),
        num_cpus=task.cpu,
        free_cpus=_zero_if_unlimited(free_cpus),
        kept_cpus=_zero_if_unlimited(kept_cpus),
        fixed_pool=int(is_fixed_pool),
        size=_size(operator),
    )


def _size(operator: Any) -> int:
    """Returns the `size` of the operator's `compute`, or 0 if it has none."""
    if isinstance(operator, LOADS.with_actors):
        return operator._actor_pool.max_size() if _is_fixed_pool(operator) else 0
    return operator.get_max_concurrency_limit() or 0


def _zero_if_unlimited(limit: float) -> float:
    return limit if limit < math.inf else 0.0


def _kept_for_others(executor: Any, operator: Any, cpus: float) -> float:
    """Ray Data reserves a part of the CPUs in equal shares, and at least one task for each."""
    context = executor._data_context
    if not context.op_resource_reservation_enabled:
        return 0.0
    # A job's blocks are read once it has ended, but the later operators ran while this one did.
    operators = list(executor._topology)
    later = operators[operators.index(operator) :]
    eligible = [
        other
        for other in operators
        if executor._resource_manager.is_op_eligible(other)
        or (other in later and not other.throttling_disabled())
    ]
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
def flow_of(executor: Any, operator: Any) -> tuple[OperatorTotals, float]:
    """Returns the operator's totals so far, and how many of its rows have left the dataset."""
    metrics, part = operator.metrics, _part_delivered(executor, operator)
    totals = OperatorTotals(
        blocks=metrics.num_task_outputs_generated,
        used_blocks=metrics.num_task_outputs_generated * part,
        tasks=metrics.num_tasks_finished,
        blocks_in=metrics.num_inputs_received,
        rows_in=metrics.num_row_inputs_received,
        submitted_s=_submitted_s(operator),
        backpressure_s=max(_backpressure_s(metrics, of) for of in ("submission", "output")),
    )
    return totals, metrics.rows_task_outputs_generated * part


def _submitted_s(operator: Any) -> float:
    """A task keeps its CPUs until Ray Data's loop sees it end, up to 0.2 s after its work has."""
    if isinstance(operator, LOADS.with_actors):  # An actor has tasks queued, and does not wait.
        return 0.0
    metrics, now = operator.metrics, time.perf_counter()
    running_s = sum(now - task.start_time for task in list(metrics._running_tasks.values()))
    blocked_s = if_told(metrics, "task_output_backpressure_time_s", 0.0)
    return float(if_told(metrics, "task_completion_time_s", 0.0) + running_s - blocked_s)


def _backpressure_s(metrics: Any, of: str) -> float:
    """Ray adds a period of backpressure to its total only once that period has ended."""
    since = getattr(metrics, f"_task_{of}_backpressure_start_time")
    lasting_s = time.perf_counter() - since if since > 0 else 0.0
    return float(getattr(metrics, f"task_{of}_backpressure_time") + max(0.0, lasting_s))


@LOADS.or_else(0.0)
def part_through(executor: Any) -> float:
    """Returns the part of its sources' rows so far that a running dataset has done with."""
    parts = []
    for operator in executor._topology:
        if not operator.input_dependencies:
            # What comes before a read gives only its tasks or its files, and no rows.
            while operator.output_dependencies and _is_a_read(operator.output_dependencies[0]):
                operator = operator.output_dependencies[0]
            parts.append(_part_delivered(executor, operator))
    return min(parts)


def _is_a_read(operator: Any) -> bool:
    return operator_kind(operator.name) in (READ, START_UP)


def _part_delivered(executor: Any, operator: Any) -> float:
    """Returns the part of the operator's blocks that waits in no queue from here to the end."""
    # A dataset that has made its last block is consumed to its end, and leaves nothing over.
    if executor._shutdown:
        return 1.0
    part, made = 1.0, operator.metrics.block_outputs_taken
    while True:
        # A limit or a split has no tasks, and its queue holds the blocks of the operator before it.
        made = operator.metrics.num_task_outputs_generated or made
        if made:
            part *= max(0.0, 1 - _waiting_blocks(operator, executor._topology[operator]) / made)
        if not operator.output_dependencies:
            return part
        operator = operator.output_dependencies[0]
