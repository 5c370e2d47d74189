"""The workers of this job that died, from the tables that Ray keeps of its workers and actors."""

from collections import Counter

import ray

from pytest_raytrain.model.measurement import ACTOR_RESTARTS, CRASHES, MEMORY_KILLS
from pytest_raytrain.ray_compat.feature import Feature

TABLES = Feature(
    "counting the deaths of workers",
    state="ray._private.state:state",
    worker="ray.core.generated.gcs_pb2:WorkerTableData",
    actor="ray.core.generated.gcs_pb2:ActorTableData",
    exits="ray.core.generated.common_pb2:WorkerExitType",
)
# These restarts are the cluster's doing, and no sign of trouble in the work.
_EXCUSED = ("num_restarts_due_to_node_preemption", "num_restarts_due_to_lineage_reconstruction")


@TABLES.or_else(None)
def deaths_so_far(*, is_alone: bool) -> dict[str, int]:
    """Ray 2.55 does not say whose a worker was, so there it counts only if this job `is_alone`."""
    tables, job = TABLES.state._connect_and_get_accessor(), ray.get_runtime_context().get_job_id()
    restarts = sum(
        max(0, actor.num_restarts - sum(getattr(actor, name, 0) for name in _EXCUSED))
        for actor in map(TABLES.actor.FromString, tables.get_actor_table(None, None))
        if actor.job_id.hex() == job
    )
    knows_jobs = "job_id" in TABLES.worker.DESCRIPTOR.fields_by_name
    if not (knows_jobs or is_alone):
        return {ACTOR_RESTARTS: restarts}
    exits = Counter(
        worker.exit_type
        for worker in map(TABLES.worker.FromString, tables.get_worker_table())
        if worker.HasField("exit_type") and (not knows_jobs or worker.job_id.hex() == job)
    )
    return {
        MEMORY_KILLS: exits[TABLES.exits.NODE_OUT_OF_MEMORY],
        CRASHES: exits[TABLES.exits.SYSTEM_ERROR],
        ACTOR_RESTARTS: restarts,
    }
