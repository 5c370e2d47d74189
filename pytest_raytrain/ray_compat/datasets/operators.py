"""What Ray Data's operators tell: their kind, a block's cost, and the queue after each."""

from collections.abc import Sequence
from typing import Any

from pytest_raytrain.model.stage_seconds import PREPROCESS, READ, START_UP, Backlog, StageSeconds
from pytest_raytrain.ray_compat.feature import Feature, if_told

OPERATOR_MODULES = "ray.data._internal.execution.operators"
BACKLOGS = Feature(
    "telling a steady stream from one that drains a queue",
    has_queues=f"{OPERATOR_MODULES}.base_physical_operator:InternalQueueOperatorMixin",
)

_READERS = ("Read", "Download", "Partition")
# It reads no rows, and spends most of its time starting the actors that read the files' footers.
_LISTING = "ListFiles"


@BACKLOGS.or_else(None)
def operator_backlogs(executor: Any) -> list[tuple[str, Backlog]]:
    found = []
    for operator, state in executor._topology.items():
        if operator.input_dependencies and operator_kind(operator.name) != START_UP:
            waiting = waiting_blocks(operator, state)
            made = operator.metrics.num_task_outputs_generated
            finished, actors = operator.has_execution_finished(), operator.get_actor_info()
            backlog = Backlog(waiting, made, finished, actors.running, actors.pending)
            found.append((operator.id, backlog))
    return found


def waiting_blocks(operator: Any, state: Any) -> int:
    """Those that it has made, and the next stage has yet to begin on."""
    waiting = int(state.output_queue.num_blocks)
    if isinstance(operator, BACKLOGS.has_queues):
        waiting += operator.internal_output_queue_num_blocks()
    for following in operator.output_dependencies:
        if isinstance(following, BACKLOGS.has_queues):
            waiting += following.internal_input_queue_num_blocks()
    return waiting


def block_costs(names: Sequence[str], stats: Any) -> StageSeconds:
    """One block's time, by the operators that were fused to make it."""
    whole = (stats.wall_time_s or 0.0) + (stats.block_ser_time_s or 0.0)
    parts = list(if_told(stats, "stage_time_s") or ())
    # Whether Ray adds this step, and with what number, depends on the cluster.
    names = [name for name in names if not name.startswith("SplitBlocks(")]
    if len(parts) < len(names):
        kinds = {operator_kind(name) for name in names[:1] + names[-1:]}
        return {(kinds.pop() if len(kinds) == 1 else PREPROCESS, "->".join(names)): whole}
    # The last also gets the steps that have no name, and the storing of the block.
    own = parts[: len(names) - 1]
    return {
        (operator_kind(name), name): seconds
        for name, seconds in zip(names, [*own, whole - sum(own)], strict=True)
    }


def operator_kind(name: str) -> str:
    if name.startswith(_LISTING):
        return START_UP
    return READ if name.startswith(_READERS) else PREPROCESS
