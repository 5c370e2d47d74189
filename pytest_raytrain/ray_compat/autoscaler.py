"""Tells what a cluster's autoscaler is doing. Each of Ray's two has its own place for that."""

import json

from pytest_raytrain.ray_compat.feature import Feature

_RPC_TIMEOUT_S = 10

STATUS = Feature(
    "waiting for an autoscaler's nodes",
    worker="ray._private.worker:global_worker",
    reply="ray.core.generated.autoscaler_pb2:GetClusterStatusReply",
    key="ray._private.ray_constants:DEBUG_AUTOSCALING_STATUS",
    read="ray.experimental.internal_kv:_internal_kv_get",
)


@STATUS.or_else(None)
def is_starting_nodes() -> bool | None:
    """Returns None without an autoscaler. After a plain `ray start`, one runs and starts none."""
    if text := STATUS.read(STATUS.key):
        report = json.loads(text).get("autoscaler_report") or {}
        return bool(report.get("pending_nodes") or report.get("pending_launches"))
    answer = STATUS.worker.gcs_client.get_cluster_status(timeout_s=_RPC_TIMEOUT_S)
    state = STATUS.reply.FromString(answer).autoscaling_state
    if not state.autoscaler_state_version and not STATUS.read(b"AutoscalerMetricsAddress"):
        return None
    return bool(state.pending_instances or state.pending_instance_requests)
