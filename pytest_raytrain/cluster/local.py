"""A cluster of our own on this machine, which talks to loopback only."""

import json
import secrets
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from pytest_raytrain.cluster import node_changes, worker_stacks
from pytest_raytrain.cluster.forking import ForkSwitch
from pytest_raytrain.cluster.shape import WORKER_BYTES, Shape
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.measure.machine import cpu_limit, memory_limit
from pytest_raytrain.process.service import Service, python_module
from pytest_raytrain.ray_compat import core
from pytest_raytrain.ray_compat.forks import DEMAND, LAUNCHER

# The token keeps the machine's other users out. Ray caches it, so all our clusters share one.
_TOKEN = secrets.token_hex(32)
# Ray takes this share of the free memory. We take it of the total, which is the same in every run.
_STORE_SHARE = 0.3
_LARGEST_STORE = 200 * 10**9
# This much is left for pytest, the S3 server and Ray's own processes.
_DRIVER_BYTES = 1500 * 2**20
# With fewer CPUs, a pipeline that has an actor would leave its tasks none.
_LEAST_CPUS = 2
_SHARED = Path("/dev/shm")
_SMALLEST_SHARED = 2 * 2**30
_PRELOAD = "RAY_preload_python_modules"
# The workers that a node starts with would come too early to be forks with the test's libraries.
_NO_PRESTART = {"RAY_enable_worker_prestart": "0"}

DRIVER_ENV = {
    "RAY_ADDRESS": None,
    "RAY_API_SERVER_ADDRESS": None,
    "RAY_REDIS_ADDRESS": None,
    "RAY_JOB_CONFIG_JSON_ENV_VAR": None,
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": _TOKEN,
    "RAY_AUTH_TOKEN_PATH": None,
    "RAY_USAGE_STATS_ENABLED": "0",
}


def node_arguments(shape: Shape) -> dict[str, Any]:
    store = min(int(memory_limit() * _STORE_SHARE), _LARGEST_STORE)
    # A smaller store in memory beats a larger one on disk, down to a point.
    if _SHARED.exists() and (shared := shutil.disk_usage(_SHARED).total) >= _SMALLEST_SHARED:
        store = min(store, int(0.9 * shared))
    # A pod without a CPU limit sees all the cores of its node, and Ray starts a worker for each.
    room = memory_limit() - (shape.object_store_memory or store) - _DRIVER_BYTES
    cpus = min(int(cpu_limit()), max(_LEAST_CPUS, room // WORKER_BYTES))
    return {
        "num_cpus": max(1, cpus // shape.num_nodes) if shape.num_cpus is None else shape.num_cpus,
        "num_gpus": shape.num_gpus,
        "resources": dict(shape.resources),
        "object_store_memory": shape.object_store_memory or store // shape.num_nodes,
    }


class Sandbox(NamedTuple):
    """Confines a cluster's workers, so that they may write only where a script may."""

    folder: Path
    """The cluster's own folder is made in this one."""
    directory: Path
    """The workers start in this directory."""
    confined: Callable[[Sequence[str]], list[str]]


class LocalCluster:
    def __init__(
        self,
        shape: Shape,
        env: Mapping[str, str],
        *,
        forks: bool = False,
        sandbox: Sandbox | None = None,
    ) -> None:
        """`forks` says whether the cluster's first test will fork its workers."""
        if sys.platform != "linux":
            raise RaytrainError(
                f"pytest-raytrain starts clusters only on Linux, and this is {sys.platform}. "
                "Run the tests in a Linux container or virtual machine."
            )
        self._shape, self._node = shape, node_arguments(shape)
        self.service = Service("The Ray cluster", parent=sandbox.folder if sandbox else None)
        folder = self.service.folder
        (folder / "forks").mkdir()
        self._fork_switch = ForkSwitch(folder / "forks" / "on")
        worker_env = {
            "HOME": env.get("HOME", str(Path.home())),
            # We run no dashboard. Ray Train would find another cluster's, hear from it that our
            # controller does not exist, and take the workers' resources away.
            "RAY_API_SERVER_ADDRESS": "http://127.0.0.1:0",
        }
        node = self._node | {"env_vars": worker_env}
        needed = self._node["object_store_memory"] * shape.num_nodes
        self.objects_on_disk = _SHARED.exists() and shutil.disk_usage(_SHARED).free < needed
        if self.objects_on_disk:
            node["plasma_directory"] = str(folder)
        variables = self._fork_switch.variables | (_NO_PRESTART if forks else {})
        arguments = [str(folder), str(shape.num_nodes), json.dumps(node)]
        command = python_module(f"{__package__}.nodes", *arguments)
        self.service.start(
            sandbox.confined(command) if sandbox else command,
            _environment(env, shape, folder) | variables,
            sandbox.directory if sandbox else None,
        )

    @cached_property
    def address(self) -> str:
        """Waits until the nodes are up."""
        file = self.service.folder / node_changes.ADDRESS
        return self.service.wait_until(lambda: file.read_text() if file.exists() else None)

    def set_forking(self, *, on: bool) -> ForkSwitch | None:
        """Returns the switch if the workers that start from now on will be forks."""
        self._fork_switch.turn(on=on)
        return self._fork_switch if on and core.launched_by(LAUNCHER) else None

    def serves(self, shape: Shape) -> bool:
        return (
            not shape.fresh
            and (shape.num_nodes, shape.cuda) == (self._shape.num_nodes, self._shape.cuda)
            and node_arguments(shape) == self._node
            and self.service.failure() is None
        )


def job_for(runtime_env: Mapping[str, Any]) -> Any:
    """The workers import what the driver can, unless the runtime_env brings code of its own."""
    if {"working_dir", "py_modules", "pip", "uv", "conda"} & runtime_env.keys():
        return core.job_with_path([])
    return core.job_with_path([str(Path(folder).absolute()) for folder in sys.path])


def preloading(env: Mapping[str, str], *modules: str) -> dict[str, str]:
    """Returns the variable with which each worker imports what watches it, and those modules."""
    named = [*env.get(_PRELOAD, "").split(","), *worker_stacks.WATCHING, *modules]
    return {_PRELOAD: ",".join(dict.fromkeys(filter(None, named)))}


def home_without_look_ups(folder: Path, env: Mapping[str, str]) -> dict[str, str]:
    """With this home, Ray does not ask the clouds' metadata services where it runs."""
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    # Packages from `pip install --user` are found through the real home.
    packages = env.get("PYTHONUSERBASE", str(Path.home() / ".local"))
    return {"HOME": str(folder), "PYTHONUSERBASE": packages}


def on_loopback(env: Mapping[str, str], folder: Path) -> dict[str, str | None]:
    """Returns the environment in which to start or join a local cluster. None means unset."""
    return {
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
        **env,
        **DRIVER_ENV,
        "RAY_TMPDIR": str(folder),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        "RAY_USAGE_STATS_REPORT_URL": "",
        "PYTEST_CURRENT_TEST": None,
    }


def _environment(env: Mapping[str, str], shape: Shape, folder: Path) -> dict[str, str]:
    changed = {
        **on_loopback(env, folder),
        **home_without_look_ups(folder, env),
        **preloading(env, DEMAND, "pytest_raytrain.ray_compat.without_dashboard"),
        "RAY_OVERRIDE_RESOURCES": None,
        # Otherwise ray.init waits for the first workers, and forever if they crash as they start.
        "RAY_prestart_worker_first_driver": "0",
    }
    if shape.num_gpus and not shape.cuda:
        # Ray refuses more logical GPUs than this variable lists.
        changed["CUDA_VISIBLE_DEVICES"] = None
    return {name: value for name, value in changed.items() if value is not None}
