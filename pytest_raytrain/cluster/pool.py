"""Gives each test the cluster it asks for, and keeps a local one running between tests."""

import contextlib
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

import ray

from pytest_raytrain.cluster import attach, growth
from pytest_raytrain.cluster.connection import ClusterConnection, described, node_resources
from pytest_raytrain.cluster.demand import totals
from pytest_raytrain.cluster.forking import LAUNCHER
from pytest_raytrain.cluster.gpus import ask_gpu_node
from pytest_raytrain.cluster.job import connected, remove_leftovers
from pytest_raytrain.cluster.local import DRIVER_ENV, LocalCluster, job_for
from pytest_raytrain.cluster.shape import Shape, cuda_devices, why_no_cuda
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
        """`env` is for the workers, and fixed now so that no test's changes outlive it.

        An attached cluster is sent the modules under `root`.
        """
        self._root = root
        self._address = address
        self._env = dict(env)
        self._timeout_s = timeout_s
        self._local: LocalCluster | None = None
        self._refusals: dict[str, str] = {}
        """By shape, so that only the first test waits for nodes that do not come."""

    def start_early(self, shape: Shape, *, forks: bool) -> None:
        """It does not wait, so that other things can start meanwhile."""
        self._local = self._local or LocalCluster(shape, self._env, forks=forks)

    def wait_for_cluster(self) -> str | None:
        """Returns the address of the local one, if there is one."""
        return self._local.address if self._local else None

    def use_environment(self, env: Mapping[str, str]) -> None:
        """A cluster that was started early with another is of no use."""
        if env != self._env:
            self.close()
            self._env = dict(env)

    def connect(
        self, shape: Shape, *, forks: bool = False
    ) -> contextlib.AbstractContextManager[ClusterConnection]:
        """With `forks`, a local cluster forks its workers, except where their start is timed."""
        if ray.is_initialized():
            raise RaytrainError(
                "Ray is already connected, so the cluster fixture cannot connect it. Call "
                "ray.shutdown() where it was started; note that making a Dataset starts it too."
            )
        return self._attach(shape, self._address) if self._address else self._own(shape, forks)

    def close(self) -> None:
        if self._local is not None:
            self._local.service.stop()
            self._local = None

    @contextlib.contextmanager
    def _own(self, shape: Shape, forks: bool) -> Iterator[ClusterConnection]:
        with contextlib.ExitStack() as stack:
            stack.callback(core.reload_credentials)
            stack.enter_context(environment(DRIVER_ENV))
            stack.enter_context(core.loopback_only())
            core.reload_credentials()
            if shape.fresh:
                stack.callback(self.close)
            local = self._reuse_or_start(shape, stack, forks)
            devices = cuda_devices() if shape.cuda else []
            try:
                local.fork_switch.turn(on=forks)
                forks = forks and bool(core.launched_by(str(LAUNCHER)))
                cluster = described(shape, local.address, devices)
                yield ClusterConnection(
                    shape,
                    cluster,
                    devices,
                    local.service,
                    local.service.folder,
                    local.objects_on_disk,
                    fork_switch=local.fork_switch if forks else None,
                )
            finally:
                local.fork_switch.turn(on=False)
                if ray.is_initialized() and local.service.failure() is None:
                    stop_pipelines()
                    remove_leftovers()

    def _reuse_or_start(
        self, shape: Shape, stack: contextlib.ExitStack, forks: bool
    ) -> LocalCluster:
        """To the running cluster if it fits and has come back to rest, or else to a new one."""
        if self._local is not None and self._local.serves(shape):
            # It may be dying at this very moment.
            with contextlib.suppress(RaytrainError), contextlib.ExitStack() as attempt:
                attempt.enter_context(_connected(self._local, shape))
                # Ray Data's own actors remember earlier datasets, so they go too.
                if remove_leftovers(of_every_job=True) and _becomes_idle(shape.num_nodes):
                    stack.enter_context(attempt.pop_all())
                    return self._local
        self.close()
        self._local = LocalCluster(shape, self._env, forks=forks)
        stack.enter_context(_connected(self._local, shape))
        return self._local

    @contextlib.contextmanager
    def _attach(self, shape: Shape, address: str) -> Iterator[ClusterConnection]:
        if shape.fresh:
            raise RaytrainError("This test needs a fresh cluster, which --raytrain-address is not.")
        attach.check_reachable(address)
        with contextlib.ExitStack() as stack:
            with watch(deadline(self._timeout_s, f"Attaching to {address}")):
                runtime_env = attach.for_workers(shape.runtime_env, self._root)
                stack.enter_context(connected(address, runtime_env))
            self._wait_for_promise(shape, address)
            with watch(deadline(self._timeout_s, f"Reading the GPUs at {address}")):
                devices = (
                    ask_gpu_node(shape.resources, cuda_devices)
                    if shape.kind in ("gpu", "a100")
                    else []
                )
                if shape.cuda and not devices:
                    raise RaytrainError(
                        f"The cluster at {address} has GPU resources, but on that node "
                        f"{ask_gpu_node((), why_no_cuda)}. To run without one, use --mock-gpu."
                    )
            if shape.kind == "a100" and not all("A100" in name for name in devices):
                devices = []
            try:
                yield ClusterConnection(
                    shape,
                    described(shape, address, devices, attached=True),
                    devices,
                    None,
                )
            finally:
                if ray.is_initialized():
                    stop_pipelines()
                    remove_leftovers()

    def _wait_for_promise(self, shape: Shape, address: str) -> None:
        def lack() -> str | None:
            return attach.broken_promise(shape, address, node_resources())

        if shape.label in self._refusals and lack():
            raise RaytrainError(self._refusals[shape.label])
        try:
            growth.wait_for(attach.requested_nodes(shape), lack, self._timeout_s)
        except RaytrainError as error:
            self._refusals[shape.label] = str(error)
            raise


def _connected(local: LocalCluster, shape: Shape) -> contextlib.AbstractContextManager[None]:
    return connected(local.address, shape.runtime_env, job_for(shape.runtime_env))


def _becomes_idle(num_nodes: int) -> bool:
    end = monotonic() + _IDLE_TIMEOUT_S
    while len(nodes := node_resources()) == num_nodes and monotonic() < end:
        free, total = ray.available_resources(), totals(nodes)
        del total["object_store_memory"]
        if not core.live_actors() and all(free.get(k, 0) >= v for k, v in total.items()):
            return True
        time.sleep(0.05)
    return False
