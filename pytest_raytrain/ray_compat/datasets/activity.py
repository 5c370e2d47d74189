"""Tells what each operator of the running datasets is doing, or what it waits for."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pytest_raytrain.ray_compat.datasets.dataset_run import DatasetRun
from pytest_raytrain.ray_compat.datasets.observer import Listener
from pytest_raytrain.ray_compat.datasets.operators import knows_limits
from pytest_raytrain.ray_compat.feature import Feature
from pytest_raytrain.text import printable

ACTIVITIES = Feature("telling what a stream waits for")
_COUNTED = ("CPU", "GPU")


@dataclass(frozen=True, kw_only=True)
class Activity:
    """The state of an operator that has yet to finish."""

    label: str
    tasks: int = 0
    submitted: int = 0
    starting_actors: int = 0
    queued: int = 0
    """This counts the blocks that wait at its input."""
    least: Mapping[str, float] = field(default_factory=dict)
    """It needs these CPUs and GPUs to run at all, and Ray Data keeps them for it while it can."""
    lacks: str | None = None
    """It has input, and runs no task for want of this resource."""
    store_room: float = math.inf
    """Ray Data holds it back once its blocks have taken this many more bytes."""
    takes_all_of_one_input: bool = True
    """A limit ends its input early, and an operator with several can go on without one."""


class Activities(Listener):
    def __init__(self) -> None:
        self._running: list[DatasetRun] = []

    def starts(self, run: DatasetRun) -> None:
        self._running.append(run)

    def ends(self, run: DatasetRun) -> None:
        if run in self._running:
            self._running.remove(run)

    def of_each_dataset(self) -> list[list[Activity]]:
        """Any thread may ask. An operator comes after those that feed it."""
        executors = [run.executor for run in list(self._running)]
        return [_activities(executor) or [] for executor in executors if executor]


@ACTIVITIES.or_else(None)
def _activities(executor: Any) -> list[Activity]:
    return [
        _activity(executor, operator, state)
        for operator, state in executor._topology.items()
        if operator.input_dependencies and not operator.has_execution_finished()
    ]


def _activity(executor: Any, operator: Any, state: Any) -> Activity:
    tasks, queued = operator.num_active_tasks(), state.total_enqueued_input_blocks()
    needed = operator.incremental_resource_usage().to_resource_dict()
    least = operator.min_max_resource_requirements()[0].to_resource_dict()
    budget = executor._resource_manager.get_budget(operator)
    # Until Ray Data knows its limits, every budget is empty.
    offered = budget.to_resource_dict() if budget and knows_limits(executor) else {}
    lacking = [name for name in _COUNTED if needed[name] > offered.get(name, math.inf)]
    is_a_limit = type(operator).__name__ == "LimitOperator"
    return Activity(
        label=printable(operator.name),
        tasks=tasks,
        submitted=operator.metrics.num_tasks_submitted,
        starting_actors=operator.get_actor_info().pending,
        queued=queued,
        least={name: least[name] for name in _COUNTED},
        lacks=lacking[0] if lacking and queued and not tasks else None,
        store_room=offered.get("object_store_memory", math.inf),
        takes_all_of_one_input=len(operator.input_dependencies) == 1 and not is_a_limit,
    )
