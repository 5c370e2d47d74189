"""Someone else's cluster: is it there, and does it have what the fixture promises?"""

import ipaddress
import socket
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import psutil
import ray

from pytest_raytrain.cluster.demand import require
from pytest_raytrain.cluster.shape import Shape, cuda_devices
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


def with_code(runtime_env: Mapping[str, Any], root: Path | None) -> dict[str, Any]:
    """Its workers need have neither us nor the project under `root` installed."""
    modules = list(runtime_env.get("py_modules", ()))
    if root and not {"working_dir", "py_modules"} & runtime_env.keys():
        modules = project_modules(root)
    return {**runtime_env, "py_modules": [*modules, str(Path(__file__).parents[1])]}


def check_promise(shape: Shape, address: str, nodes: list[dict[str, float]]) -> None:
    """`nodes` are those it has, or can grow to."""
    what = f"The {shape.kind} cluster fixture, on the cluster at {address},"
    if len(nodes) < shape.num_nodes:
        raise RaytrainError(f"{what} needs {shape.num_nodes} nodes, and there are {len(nodes)}.")
    each = {"GPU": shape.num_gpus, **shape.resources}
    if shape.num_cpus is None:
        require(what, [{"CPU": 1}], nodes)
    else:
        each["CPU"] = shape.num_cpus
    if shape.object_store_memory:
        each["object_store_memory"] = shape.object_store_memory
    require(what, [{name: n for name, n in each.items() if n}] * shape.num_nodes, nodes)


def gpu_names(shape: Shape) -> list[str]:
    """The CUDA devices behind its GPUs. Asks for no whole GPU: another job may hold them all."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    homes = [
        name
        for node in nodes
        if node.get("GPU") and all(name in node for name in shape.resources)
        for name in node
        if name.startswith("node:")
    ]
    options = (
        {"resources": {homes[0]: 0.001}, "runtime_env": {"env_vars": _KEEP_DEVICES}}
        if homes
        # Only a request for a GPU makes an autoscaler start such a node.
        else {"num_gpus": 1, "resources": dict(shape.resources)}
    )
    names: list[str] = ray.get(ray.remote(cuda_devices).options(num_cpus=0, **options).remote())
    return names


_KEEP_DEVICES = {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}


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
    hosts = [node["NodeManagerAddress"] for node in ray.nodes() if node["Alive"]]
    if remote := remote_hosts(hosts):
        return f"the nodes at {', '.join(remote)}"
    grows = len(core.possible_nodes() or ()) > len(hosts)
    return "the nodes that the autoscaler adds" if grows else None


def refuse_embedded_store(store: str) -> None:
    if who := other_machines():
        raise RaytrainError(
            f"The embedded {store} server listens on this machine's loopback, which {who} cannot "
            "reach. Pass --raytrain-s3=aws or an endpoint's URL, with --raytrain-storage."
        )
