"""Connects each test as a Ray job of its own.

When a job ends, Ray ends its tasks, actors, objects and worker processes. So only what was
detached is left for us to remove.
"""

import contextlib
import copy
import gc
import logging
import os
import signal
import threading
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import ray
import ray.data
from ray.job_config import JobConfig
from ray.util import log_once

from pytest_raytrain.cluster import submitted
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.process.environment import environment
from pytest_raytrain.ray_compat import core
from pytest_raytrain.ray_compat.data import set_data_context


@contextlib.contextmanager
def connected(
    address: str, runtime_env: Mapping[str, Any], job: JobConfig | None = None
) -> Iterator[None]:
    threads = set(threading.enumerate())
    # Ray points this variable at its own debugger, and leaves it so.
    debugger = environment({"PYTHONBREAKPOINT": os.environ.get("PYTHONBREAKPOINT")})
    with debugger, _own_data_context(), _quiet("ray", "ray.data"):
        try:
            _init(address, runtime_env, job)
            yield
        finally:
            core.forbid_auto_init(set(threading.enumerate()) - threads)
            # Finalisers of datasets call Ray, so they must run while it is still there.
            gc.collect()
            with _keeping_sigterm():
                ray.shutdown()


def _init(address: str, runtime_env: Mapping[str, Any], job: JobConfig | None) -> None:
    # This uses up a warning of Ray 2.55, which `filterwarnings = error` would raise.
    log_once("ray_accel_env_var_override_on_zero")
    try:
        with environment(submitted.ADDING_TO_THE_JOB), _keeping_sigterm():
            ray.init(
                address=address,
                runtime_env={key: copy.copy(value) for key, value in runtime_env.items()} or None,
                job_config=job or JobConfig(),
                logging_level=logging.WARNING,
            )
    except Exception as error:
        raise RaytrainError(f"Could not connect to Ray at {address}: {error}") from error


@contextlib.contextmanager
def _keeping_sigterm() -> Iterator[None]:
    """Puts back the handler that lets pytest tear down and report.

    `ray.init` sets one that calls sys.exit, which pytest takes for one failed test, and carries on.
    `ray.shutdown` sets the default action from native code, which ends the process at once.
    """
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


def remove_leftovers(*, of_every_job: bool = False) -> bool:
    """Removes detached actors and placement groups, and returns whether all of them will go.

    By default it removes only this job's, and spares the actors that Ray shares between jobs.
    """
    job = ray.get_runtime_context().get_job_id()
    actors = core.live_actors()
    killed = [
        core.kill_actor(actor)
        for actor in actors or ()
        if actor.detached
        and (of_every_job or (actor.job == job and not actor.module.startswith("ray.")))
    ]
    core.remove_groups(of_every_job=of_every_job)
    return actors is not None and all(killed)


@contextlib.contextmanager
def _own_data_context() -> Iterator[None]:
    """Uses a copy, so that a conftest's settings hold in every test, and a test's in no other."""
    # Ray warns about its own defaults.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        before = ray.data.DataContext.get_current()
        context = before.copy()
    context.enable_progress_bars = False
    log_once("ray_data_progress_manager_disabled")  # This uses up the warning about that.
    set_data_context(context)
    try:
        yield
    finally:
        set_data_context(before)


@contextlib.contextmanager
def _quiet(*names: str) -> Iterator[None]:
    """Hides the routine log, whose twenty lines a round would bury the reason for a failure."""
    levels = {logger: logger.level for logger in map(logging.getLogger, names)}
    for logger in levels:
        logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
