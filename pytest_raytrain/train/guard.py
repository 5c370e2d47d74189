"""Gives every `fit` in a test a deadline and a check for room, whoever built the trainer."""

import contextlib
import copy
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

import ray.train

from pytest_raytrain.cluster import worker_stacks
from pytest_raytrain.cluster.connection import ClusterConnection
from pytest_raytrain.measure.loop import WorkLocation
from pytest_raytrain.process.environment import environment
from pytest_raytrain.process.stacks import whereabouts
from pytest_raytrain.process.watchdog import deadline, watch
from pytest_raytrain.ray_compat.train import FITS, leaving_sigint_alone
from pytest_raytrain.train.failures import keeping_traceback
from pytest_raytrain.train.placement import check_room
from pytest_raytrain.train.wrapping import wrapped

# `report` waits for the controller's next poll. At Ray's 2 s, any shorter round that reports would
# take 2 s, however much slower its work had become.
_POLL_S = 0.1

_is_guarding = False


def collective_timeout_s(timeout_s: float) -> int:
    """A collective times out before the fit does, since its own error names the missing rank."""
    return max(1, int(timeout_s / 2))


def admitted(trainer: Any, connection: ClusterConnection | None) -> Any:
    """Returns the trainer as it may run on this cluster. Raises an error if it never could."""
    if connection and (nodes := connection.possible_nodes()) is not None:
        check_room(trainer.scaling_config, nodes, reads_data=bool(trainer.datasets))
    if connection and "ray.train.torch" in sys.modules:
        from pytest_raytrain.ray_compat.torch_backend import meeting_in, on_cpu

        trainer = copy.copy(trainer)
        if connection.folder:
            trainer.backend_config = meeting_in(connection.folder, trainer.backend_config)
        if connection.cluster.accelerator == "logical":
            trainer.backend_config = on_cpu(trainer.backend_config)
    return trainer


@contextlib.contextmanager
def guarded_fits(
    connection: ClusterConnection | None, timeout_s: float, give_up: Callable[[str], None] | None
) -> Iterator[None]:
    """Guards each fit in the block. Inside another such block, the outer guard stays in force."""
    defaults = {
        "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": str(_POLL_S),
        "RAY_TRAIN_COLLECTIVE_TIMEOUT_S": str(collective_timeout_s(timeout_s)),
    }

    def fit(plain_fit: Callable[[Any], Any], trainer: Any) -> Any:
        trainer = wrapped(admitted(trainer, connection), as_rank)
        overdue = deadline(timeout_s, "The fit", (connection or WorkLocation()).why_overdue)
        with (
            environment({name: os.environ.get(name, value) for name, value in defaults.items()}),
            leaving_sigint_alone(),
            watch(overdue, give_up),
        ):
            return plain_fit(trainer)

    global _is_guarding
    if _is_guarding:
        yield
        return
    _is_guarding = True
    try:
        with FITS.instead_of("fit", fit):
            yield
    finally:
        _is_guarding = False


def as_rank(train_fn: Callable[[], Any]) -> Any:
    """Calls the train function so that a hang or a failure can show where this rank was."""
    worker_stacks.serve()
    with whereabouts.as_rank(ray.train.get_context().get_world_rank()):
        return keeping_traceback(train_fn)
