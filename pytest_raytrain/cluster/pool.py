"""Gives each test the cluster it asks for, and keeps a local one running between tests."""

import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

import ray

from pytest_raytrain.cluster.attached import attach, promise
from pytest_raytrain.cluster.connection import ClusterConnection, describe_cluster
from pytest_raytrain.cluster.demand import totals
from pytest_raytrain.cluster.job import connected, remove_leftovers
from pytest_raytrain.cluster.local import DRIVER_ENV, LocalCluster, job_for
from pytest_raytrain.cluster.on_node import node_resources
from pytest_raytrain.cluster.shape import Shape, cuda_devices
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.process.clock import monotonic
from pytest_raytrain.process.environment import environment
from pytest_raytrain.process.watchdog import deadline, watch
from pytest_raytrain.ray_compat import core
from pytest_raytrain.ray_compat.data import stop_pipelines

_IDLE_TIMEOUT_S = 15


class ClusterPool:
    def __init__(
        self,
        address: str | None,
        env: Mapping[str, str],
        timeout_s: float,
        root: Path | None = None,
    ) -> None:
        """An attached cluster is sent the modules under `root`."""
        self._address, self._timeout_s, self._root = address, timeout_s, root
        self._env = dict(env)
        """The workers' environment is a copy, so that no test's changes outlive that test."""
        self._local: LocalCluster | None = None
        self._refusals: dict[str, str] = {}
        """Each shape's error is kept, so that only one test waits for nodes that do not come."""

    def start_early(self, shape: Shape, *, forks: bool) -> None:
        """Starts a local cluster without waiting, so that other things can start meanwhile."""
        self._local = self._local or LocalCluster(shape, self._env, forks=forks)

    def wait_for_cluster(self) -> str | None:
        """Returns the address of the local cluster, if there is one."""
        return self._local.address if self._local else None

    def use_environment(self, env: Mapping[str, str]) -> None:
        """Stops a cluster that was started early with another environment."""
        if env != self._env:
            self.close()
            self._env = dict(env)

    def connect(
        self, shape: Shape, *, forks: bool = False
    ) -> AbstractContextManager[ClusterConnection]:
        """With `forks`, a local cluster forks its workers, except where their start is timed."""
        if ray.is_initialized():
            raise RaytrainError(
                "Ray is already connected, so the cluster fixture cannot connect it. Call "
                "ray.shutdown() where it was started; note that making a Dataset starts it too."
            )
        if self._address:
            return self._attach(shape, self._address)
        return self._connect_locally(shape, forks=forks)

    def close(self) -> None:
        if self._local is not None:
            self._local.service.stop()
            self._local = None

    @contextmanager
    def _connect_locally(self, shape: Shape, *, forks: bool) -> Iterator[ClusterConnection]:
        with ExitStack() as stack:
            stack.callback(core.reload_credentials)
            stack.enter_context(environment(DRIVER_ENV))
            stack.enter_context(core.loopback_only())
            core.reload_credentials()
            if shape.fresh:
                stack.callback(self.close)
            local = self._reuse_or_start(shape, stack, forks=forks)
            devices = cuda_devices() if shape.cuda else []
            try:
                yield ClusterConnection(
                    shape=shape,
                    cluster=describe_cluster(shape, local.address, devices),
                    devices=devices,
                    service=local.service,
                    folder=local.service.folder,
                    objects_on_disk=local.objects_on_disk,
                    fork_switch=local.set_forking(on=forks),
                )
            finally:
                local.set_forking(on=False)
                if local.service.failure() is None:
                    _clean_up_job()

    def _reuse_or_start(self, shape: Shape, stack: ExitStack, *, forks: bool) -> LocalCluster:
        """Connects to the running cluster if it fits and becomes idle, or else to a new one."""
        if self._local is not None and self._local.serves(shape):
            # The cluster may be dying at this very moment.
            with suppress(RaytrainError), ExitStack() as attempt:
                attempt.enter_context(_connected(self._local, shape))
                # Ray Data's own actors remember earlier datasets, so they go too.
                if remove_leftovers(of_every_job=True) and _becomes_idle(shape.num_nodes):
                    stack.enter_context(attempt.pop_all())
                    return self._local
        self.close()
        self._local = LocalCluster(shape, self._env, forks=forks)
        stack.enter_context(_connected(self._local, shape))
        return self._local

    @contextmanager
    def _attach(self, shape: Shape, address: str) -> Iterator[ClusterConnection]:
        if shape.fresh:
            raise RaytrainError("This test needs a fresh cluster, which --raytrain-address is not.")
        attach.check_reachable(address)
        with ExitStack() as stack:
            with watch(deadline(self._timeout_s, f"Attaching to {address}")):
                runtime_env = attach.for_workers(shape.runtime_env, self._root)
                stack.enter_context(connected(address, runtime_env))
            self._wait_for_nodes(shape, address)
            with watch(deadline(self._timeout_s, f"Reading the GPUs at {address}")):
                devices = promise.real_gpus(shape, address)
            stack.callback(_clean_up_job)
            cluster = describe_cluster(shape, address, devices, attached=True)
            yield ClusterConnection(shape=shape, cluster=cluster, devices=devices)

    def _wait_for_nodes(self, shape: Shape, address: str) -> None:
        if shape.label in self._refusals and promise.missing_nodes(shape, address):
            raise RaytrainError(self._refusals[shape.label])
        try:
            promise.wait_for_nodes(shape, address, self._timeout_s)
        except RaytrainError as error:
            self._refusals[shape.label] = str(error)
            raise


def _connected(local: LocalCluster, shape: Shape) -> AbstractContextManager[None]:
    return connected(local.address, shape.runtime_env, job_for(shape.runtime_env))


def _clean_up_job() -> None:
    if ray.is_initialized():
        stop_pipelines()
        remove_leftovers()


def _becomes_idle(num_nodes: int) -> bool:
    end = monotonic() + _IDLE_TIMEOUT_S
    while len(nodes := node_resources()) == num_nodes and monotonic() < end:
        free, total = ray.available_resources(), totals(nodes)
        del total["object_store_memory"]
        is_all_free = all(free.get(name, 0) >= amount for name, amount in total.items())
        if is_all_free and not core.live_actors():
            return True
        time.sleep(0.05)
    return False
