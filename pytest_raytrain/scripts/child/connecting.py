"""Takes over the script's calls of `ray.init` and `ray.shutdown`."""

import contextlib
import logging
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import ray

from pytest_raytrain.cluster import local, submitted
from pytest_raytrain.cluster.attached import attach
from pytest_raytrain.cluster.connection import ClusterConnection, describe_cluster
from pytest_raytrain.cluster.shape import Shape
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.process.clock import monotonic
from pytest_raytrain.process.environment import DEFAULTS_OF_IMPORTS, environment
from pytest_raytrain.ray_compat import core
from pytest_raytrain.ray_compat.datasets.observer import not_inherited, unobserved
from pytest_raytrain.scripts.messages import GivenCluster, Launch

_log = logging.getLogger(__name__)
_SCRIPTS_OWN = Shape(kind="custom")
_MOST_WARMED = 64


class Connecting:
    def __init__(
        self,
        launch: Launch,
        starting_env: dict[str, str],
        on_change: Callable[[ClusterConnection | None], None],
    ) -> None:
        """`on_change` is given each new connection, and None before Ray is left."""
        self._launch, self._starting_env, self._on_change = launch, starting_env, on_change
        self.began: float | None = None
        """While a call of `ray.init` is under way, this is the time at which it began."""
        self.seconds = 0.0
        self.has_own_cluster_instead = False
        self.workers_variables: dict[str, str] = {}
        self._connection: ClusterConnection | None = None

    @contextlib.contextmanager
    def hooked(self) -> Iterator[None]:
        with (
            core.CONNECTING.instead_of("init", self._init),
            core.CONNECTING.instead_of("shutdown", self._shutdown),
            core.DASHBOARD.around("start", self._start_dashboard),
        ):
            yield

    def _init(self, plain: Any, address: str | None = None, **options: Any) -> Any:
        given_cluster = self._launch.cluster
        if ray.is_initialized():
            return plain(ignore_reinit_error=True) if given_cluster else plain(address, **options)
        job = options.get("job_config")
        runtime_env = dict(options.get("runtime_env") or (job.runtime_env if job else {}))
        self.workers_variables = dict(runtime_env.get("env_vars") or {})
        self.began = began = monotonic()
        try:
            with not_inherited():
                if given_cluster:
                    context = self._join(plain, given_cluster, runtime_env)
                elif self._launch.writable:
                    context = self._start_in_the_copy(plain, address, options)
                else:
                    context = self._connect_in_place(plain, address, runtime_env, options)
            if self._launch.warms_up_workers:
                _warm_up_workers()
        finally:
            self.began, self.seconds = None, self.seconds + monotonic() - began
        if self._connection:
            self._on_change(self._connection)
        return context

    def _shutdown(self, plain: Any, *args: Any, **kwargs: Any) -> Any:
        if self._connection:
            self._connection = None
            self._on_change(None)
        began = monotonic()
        try:
            return plain(*args, **kwargs)
        finally:
            self.seconds += monotonic() - began

    def _start_dashboard(self, plain: Any, *args: Any, **kwargs: Any) -> Any:
        """Ray's dashboard process would ask the clouds, also where it serves no dashboard."""
        with contextlib.suppress(FileExistsError):  # The cluster's token may be in there.
            (self._launch.folder / ".ray").symlink_to(Path.home() / ".ray")
        with environment(local.home_without_look_ups(self._launch.folder, os.environ)):
            return plain(*args, **kwargs)

    def _join(self, init: Any, host: GivenCluster, runtime_env: dict[str, Any]) -> Any:
        # The workers of a cluster that the script had started would have its variables.
        changed = os.environ.items() - self._starting_env.items()
        set_by_script = {name: text for name, text in changed if name not in DEFAULTS_OF_IMPORTS}
        shared = host.shape.runtime_env
        runtime_env = {**shared, **runtime_env}
        if variables := {**shared.get("env_vars", {}), **set_by_script, **self.workers_variables}:
            runtime_env["env_vars"] = variables
        job, folder = None, None
        if host.cluster.attached:
            runtime_env = attach.for_workers(runtime_env, self._launch.project)
        else:
            job, folder = local.job_for(runtime_env), self._launch.folder
        with environment(submitted.ADDING_TO_THE_JOB):
            context = init(
                host.cluster.address,
                runtime_env=runtime_env or None,
                job_config=job,
                logging_level=logging.WARNING,
            )
        self._connection = ClusterConnection(
            shape=host.shape, cluster=host.cluster, devices=host.devices, folder=folder
        )
        return context

    def _start_in_the_copy(self, init: Any, address: str | None, options: dict[str, Any]) -> Any:
        if address in (None, "auto"):
            address = os.environ.get("RAY_ADDRESS") or address
        if address not in (None, "auto", "local"):
            raise RaytrainError(
                f"The script asks for the cluster at {address}, whose workers cannot be kept from "
                "writing. Pass --in-place to run it with all its effects, or --raytrain-address="
                f"{address} to run its driver in a copy, or --raytrain-cluster=cpu for a local one."
            )
        self.has_own_cluster_instead = address == "auto"
        context = init("local", **options)
        self._note_own_cluster(is_attached=False, folder=self._launch.folder)
        return context

    def _connect_in_place(
        self, init: Any, address: str | None, runtime_env: dict[str, Any], options: dict[str, Any]
    ) -> Any:
        # Ray Client and a container take neither our modules nor our setup hook.
        has_container = {"image_uri", "container"} & {*runtime_env, *submitted.runtime_env()}
        if has_container or "://" in (address or os.environ.get("RAY_ADDRESS", "")):
            _log.warning("The script cannot be watched through Ray Client or in a container.")
            return init(address, **options)
        is_attached = not core.would_start_a_cluster(address)
        if is_attached:
            options["runtime_env"] = attach.for_workers(runtime_env, None)
        variables = submitted.ADDING_TO_THE_JOB if is_attached else local.preloading(os.environ)
        with environment(variables):
            context = init(address, **options)
        self._note_own_cluster(is_attached=is_attached, folder=None)
        return context

    def _note_own_cluster(self, *, is_attached: bool, folder: Path | None) -> None:
        cluster = describe_cluster(_SCRIPTS_OWN, "", [], attached=is_attached)
        self._connection = ClusterConnection(shape=_SCRIPTS_OWN, cluster=cluster, folder=folder)


def _warm_up_workers() -> None:
    """Each run is a new Ray job, whose workers would otherwise start within its round."""
    import ray.data

    def wait_for_the_others(batch: Any) -> Any:
        time.sleep(0.05)
        return batch

    if tasks := min(int(ray.available_resources().get("CPU", 0)), _MOST_WARMED):
        with unobserved():
            rows = ray.data.range(tasks, override_num_blocks=tasks)
            rows.map_batches(wait_for_the_others, batch_size=None).materialize()
