"""What differs on someone else's cluster: the code to send it, and what its nodes cannot reach."""

import ipaddress
import socket
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import psutil
import ray

from pytest_raytrain.cluster import submitted, worker_stacks
from pytest_raytrain.cluster.attached.project_code import project_modules
from pytest_raytrain.cluster.on_node import live_nodes
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.process.user_code import PLUGIN
from pytest_raytrain.ray_compat import core

_CONNECT_TIMEOUT_S = 5


def check_reachable(address: str) -> None:
    """Raises for a dead address, which Ray itself would retry for many minutes."""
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
    """Returns a runtime_env that also sends this package, and the project under `root`."""
    modules = list(runtime_env.get("py_modules", ()))
    if root and not {"working_dir", "py_modules"} & runtime_env.keys():
        modules = project_modules(root)
    submitted_modules = submitted.runtime_env().get("py_modules", ())
    modules = [*submitted_modules, *modules, str(PLUGIN)]
    return worker_stacks.with_setup_hook({**runtime_env, "py_modules": modules})


def embedded_store_problem(store: str) -> str | None:
    if (nodes := _other_machines()) is None:
        return None
    return (
        f"The embedded {store} server listens on this machine's loopback, which {nodes} cannot "
        "reach. Pass --raytrain-s3=aws or an endpoint's URL, with --raytrain-storage."
    )


def local_checkpoints_problem() -> str | None:
    if (nodes := _other_machines()) is None:
        return None
    return (
        f"Checkpoints need a place that {nodes} can reach. Pass --raytrain-storage with a "
        "folder on a shared disk, or with an s3:// prefix and --raytrain-s3."
    )


def _other_machines() -> str | None:
    """Describes the nodes that have neither this machine's loopback nor its disk, if any."""
    if not ray.is_initialized():  # The test has disconnected.
        return None
    hosts = [node["NodeManagerAddress"] for node in live_nodes()]
    own_addresses = {entry.address for card in psutil.net_if_addrs().values() for entry in card}
    if remote := sorted(host for host in set(hosts) - own_addresses if not _is_loopback(host)):
        return f"the nodes at {', '.join(remote)}"
    may_grow = len(core.possible_nodes() or ()) > len(hosts)
    return "the nodes that the autoscaler adds" if may_grow else None


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host in ("localhost", socket.gethostname())
