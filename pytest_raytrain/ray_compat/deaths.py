"""Counts this job's workers that died, from Ray's tables of workers and actors."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import ray

from pytest_raytrain.model.measurement import ACTOR_RESTARTS, CRASHES, MEMORY_KILLS
from pytest_raytrain.ray_compat.feature import Feature, if_told

TABLES = Feature(
    "counting the deaths of workers",
    state="ray._private.state:state",
    worker="ray.core.generated.gcs_pb2:WorkerTableData",
    actor="ray.core.generated.gcs_pb2:ActorTableData",
    exits="ray.core.generated.common_pb2:WorkerExitType",
)
# These restarts are the cluster's doing, and no sign of trouble in the work.
_EXCUSED = ("num_restarts_due_to_node_preemption", "num_restarts_due_to_lineage_reconstruction")
# An actor is ended on purpose for these reasons, and a worker with these words.
_ON_PURPOSE = ("OWNER_DIED", "RAY_KILL", "OUT_OF_SCOPE", "REF_DELETED")
_TOLD_TO_END = "The process receives a SIGTERM"


@TABLES.or_else(None)
def deaths_so_far(*, is_alone: bool) -> dict[str, int]:
    """Ray 2.55 does not say whose a worker was, so there it counts only if this job `is_alone`."""
    tables, job = TABLES.state._connect_and_get_accessor(), ray.get_runtime_context().get_job_id()
    every_actor = map(TABLES.actor.FromString, tables.get_actor_table(None, None))
    actors = [actor for actor in every_actor if actor.job_id.hex() == job]
    restarts = sum(
        max(0, actor.num_restarts - sum(if_told(actor, name, 0) for name in _EXCUSED))
        for actor in actors
    )
    knows_jobs = "job_id" in TABLES.worker.DESCRIPTOR.fields_by_name
    if not (knows_jobs or is_alone):
        return {ACTOR_RESTARTS: restarts}
    ended = [
        worker
        for worker in map(TABLES.worker.FromString, tables.get_worker_table())
        if _has_ended(worker) and (not knows_jobs or worker.job_id.hex() == job)
    ]
    exits = Counter(worker.exit_type for worker in _not_dismissed(ended, actors))
    return {
        MEMORY_KILLS: exits[TABLES.exits.NODE_OUT_OF_MEMORY],
        CRASHES: exits[TABLES.exits.SYSTEM_ERROR],
        ACTOR_RESTARTS: restarts,
    }


def _has_ended(worker: Any) -> bool:
    # Unlike `HasField`, reading a field that has moved raises the error that gives a warning.
    return bool(worker.exit_type or worker.HasField("exit_type"))


def _not_dismissed(workers: list[Any], actors: list[Any]) -> Iterator[Any]:
    """Ray ends the workers of an owner that is gone, as after a fit, and calls that an error."""
    deaths = {
        actor.address.worker_id: actor.death_cause.actor_died_error_context for actor in actors
    }
    dismissed = {
        worker_id
        for worker_id, death in deaths.items()
        if death.Reason.Name(death.reason) in _ON_PURPOSE
    }
    for worker in workers:
        if not (worker.worker_address.worker_id in dismissed or _TOLD_TO_END in worker.exit_detail):
            yield worker
