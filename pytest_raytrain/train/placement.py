"""Chooses what a trainer's workers reserve, and checks that the cluster has room for them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from ray.train import ScalingConfig

from pytest_raytrain.cluster.demand import Resources, require, totals
from pytest_raytrain.cluster.handle import Cluster
from pytest_raytrain.cluster.shape import MOCK_GPU
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.ray_compat.train import require_elastic
from pytest_raytrain.text import plural

# Ray has no worker that reserves nothing.
_NEXT_TO_NOTHING = {"memory": 2**20}
_SLACK = 1e-6
# Ray looks for new nodes every minute, and most tests are over by then.
_RESIZE_S = 1.0


def scaling_for(
    cluster: Cluster, num_workers: Any, extra: Mapping[str, float], *, reads_data: bool
) -> ScalingConfig:
    """A worker holds one accelerator, or else a CPU if that leaves as many for Ray Data."""
    elastic = isinstance(num_workers, tuple) and len(num_workers) == 2
    least, most = num_workers if elastic else (num_workers, num_workers)
    if type(least) is not int or type(most) is not int or not 1 <= least <= most:
        raise RaytrainError(
            f"num_workers must be a whole number of 1 or more, not {num_workers!r}. "
            "For an elastic trainer it is a tuple of the least and the most."
        )
    resizing: dict[str, Any] = {}
    if elastic:
        require_elastic()
        resizing["elastic_resize_monitor_interval_s"] = _RESIZE_S
    cpus_needed = 2 * most if reads_data else most
    use_gpu = cluster.accelerator in ("logical", "real") and extra.get("GPU") != 0
    resources: dict[str, float] = {}
    if cluster.accelerator == "mock":
        resources[MOCK_GPU] = 1
    elif not use_gpu and cluster.resources.get("CPU", 0) >= cpus_needed:
        resources["CPU"] = 1
    resources = {name: amount for name, amount in (resources | dict(extra)).items() if amount}
    use_gpu |= "GPU" in resources
    return ScalingConfig(
        num_workers=num_workers,
        use_gpu=use_gpu,
        resources_per_worker=resources or (None if use_gpu else dict(_NEXT_TO_NOTHING)),
        accelerator_type="A100" if use_gpu and cluster.kind == "a100" else None,
        # A test has several nodes on one machine only to have its workers on them.
        placement_strategy="SPREAD" if len(cluster.nodes) > 1 and not cluster.attached else "PACK",
        **resizing,
    )


def check_room(scaling: Any, nodes: Sequence[Resources], *, reads_data: bool) -> None:
    """Raises an error if the workers can never be placed, where Ray Train would wait forever."""
    elastic = isinstance(scaling.num_workers, tuple)
    count, most = scaling.num_workers if elastic else (scaling.num_workers,) * 2
    needs = {name: total / most for name, total in scaling.total_resources.items() if total}
    what = f"A trainer with {plural(count, 'worker')}"
    require(what, [needs] * count, nodes)
    room = [
        min(
            (math.floor(node.get(name, 0) / need + _SLACK) for name, need in needs.items()),
            default=count,
        )
        for node in nodes
    ]
    held, how = sum(room), ""
    if scaling.placement_strategy == "STRICT_PACK":
        held, how = max(room), " on one node"
    elif scaling.placement_strategy == "STRICT_SPREAD":
        held, how = len(room) - room.count(0), " on nodes of their own"
    if held < count:
        amounts = " and ".join(f"{amount:g} {name}" for name, amount in needs.items())
        raise RaytrainError(f"{what}{how} needs {amounts} for each, and there is room for {held}.")
    cpus, taken = totals(nodes).get("CPU", 0), count * needs.get("CPU", 0)
    if reads_data and cpus - taken < 1 - _SLACK:
        raise RaytrainError(
            f"{what} would hold {taken:g} of the cluster's {cpus:g} CPUs, and Ray Data needs a "
            "whole one to read its datasets. Reserve less in resources_per_worker, or add CPUs."
        )
