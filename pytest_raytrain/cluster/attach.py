"""Someone else's cluster: is it there, and does it have what the fixture promises?"""

import ipaddress
import socket
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import psutil
import ray

from pytest_raytrain.cluster import submitted, worker_stacks
from pytest_raytrain.cluster.demand import shortfall
from pytest_raytrain.cluster.on_node import live_nodes
from pytest_raytrain.cluster.shape import Shape
from pytest_raytrain.cluster.user_code import project_modules
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.ray_compat import core

_CONNECT_TIMEOUT_S = 5


def check_reachable(address: str) -> None:
    """Ray itself would retry a dead address for many minutes."""
    if address == "auto":
        return
    parts = urlsplit(f"//{address}")
    try:
        socket.create_connection((parts.hostname, parts.port or 0), _CONNECT_TIMEOUT_S).close()
    except OSError as error:
        raise RaytrainError(
            f"No Ray cluster answers at --raytrain-address={address}: {error.strerror or error}."
        ) from None


def for_workers(runtime_env: Mapping[str, Any], root: Path | None) -> dict[str, Any]:
    """Its workers need have neither us nor the project under `root` installed."""
    modules = list(runtime_env.get("py_modules", ()))
    if root and not {"working_dir", "py_modules"} & runtime_env.keys():
        modules = project_modules(root)
    of_job = submitted.runtime_env().get("py_modules", ())
    modules = [*of_job, *modules, str(Path(__file__).parents[1])]
    return worker_stacks.with_serving({**runtime_env, "py_modules": modules})


def promised_nodes(shape: Shape) -> list[dict[str, float]]:
    """The least that each must have."""
    each = {"CPU": shape.num_cpus, "GPU": shape.num_gpus, **shape.resources}
    return [{name: n for name, n in each.items() if n}] * shape.num_nodes


def requested_nodes(shape: Shape) -> list[dict[str, float]]:
    """What to ask of an autoscaler. Ray takes no request for nothing, nor for an object store."""
    cpu = {"CPU": 1.0} if shape.num_cpus is None else {}
    return [cpu | node or {"memory": 1.0} for node in promised_nodes(shape)]


def broken_promise(shape: Shape, address: str, nodes: list[dict[str, float]]) -> str | None:
    what = f"The {shape.kind} cluster fixture, on the cluster at {address},"
    if len(nodes) < shape.num_nodes:
        return f"{what} needs {shape.num_nodes} nodes, and there are {len(nodes)}."
    store = {"object_store_memory": shape.object_store_memory} if shape.object_store_memory else {}
    reason = shortfall([{"CPU": 1}], nodes) if shape.num_cpus is None else None
    reason = reason or shortfall([node | store for node in promised_nodes(shape)], nodes)
    return f"{what} needs {reason}." if reason else None


def remote_hosts(hosts: Iterable[str]) -> list[str]:
    """Those that cannot reach this machine's loopback."""
    own = {one.address for card in psutil.net_if_addrs().values() for one in card}
    return sorted({host for host in hosts if host not in own and not _is_loopback(host)})


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host in ("localhost", socket.gethostname())


def other_machines() -> str | None:
    """In words, the nodes that have neither this machine's loopback nor its disk."""
    if not ray.is_initialized():  # The test has disconnected.
        return None
    hosts = [node["NodeManagerAddress"] for node in live_nodes()]
    if remote := remote_hosts(hosts):
        return f"the nodes at {', '.join(remote)}"
    grows = len(core.possible_nodes() or ()) > len(hosts)
    return "the nodes that the autoscaler adds" if grows else None


def embedded_store_problem(store: str) -> str | None:
    if (who := other_machines()) is None:
        return None
    return (
        f"The embedded {store} server listens on this machine's loopback, which {who} cannot "
        "reach. Pass --raytrain-s3=aws or an endpoint's URL, with --raytrain-storage."
    )


def local_checkpoints_problem() -> str | None:
    if (who := other_machines()) is None:
        return None
    return (
        f"Checkpoints need a place that {who} can reach. Pass --raytrain-storage with a "
        "folder on a shared disk, or with an s3:// prefix and --raytrain-s3."
    )
