"""What holds for every `fit` in a test, whoever built the trainer."""

import contextlib
import copy
import functools
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from pytest_raytrain.cluster.lease import Lease
from pytest_raytrain.process.environment import environment
from pytest_raytrain.process.watchdog import deadline, watch
from pytest_raytrain.train import ray_private
from pytest_raytrain.train.failures import keeping_traceback
from pytest_raytrain.train.placement import check_room
from pytest_raytrain.train.wrapping import wrapped

# `report` waits for the controller's next poll. At Ray's 2 s, any shorter round that reports would
# take 2 s, however much slower its work had become.
_POLL_S = 0.1


def collective_timeout_s(timeout_s: float) -> int:
    """Short of the fit's deadline, since Ray's and torch's own errors name the missing rank."""
    return max(1, int(timeout_s / 2))


def admitted(trainer: Any, lease: Lease | None) -> Any:
    """The trainer as it may run on this cluster, or an error if it never could."""
    if lease and (nodes := lease.possible_nodes()) is not None:
        check_room(trainer.scaling_config, nodes, reads_data=bool(trainer.datasets))
    if lease and lease.service and "ray.train.torch" in sys.modules:
        from pytest_raytrain.train.rendezvous import in_folder

        trainer = copy.copy(trainer)
        trainer.backend_config = in_folder(trainer.backend_config, lease.service.folder)
    return trainer


@contextlib.contextmanager
def guarded_fits(
    lease: Lease | None, timeout_s: float, give_up: Callable[[str], None]
) -> Iterator[None]:
    plain_fit = DataParallelTrainer.fit
    defaults = {
        "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": _POLL_S,
        "RAY_TRAIN_COLLECTIVE_TIMEOUT_S": collective_timeout_s(timeout_s),
    }

    @functools.wraps(plain_fit)
    def fit(trainer: Any) -> Any:
        trainer = wrapped(admitted(trainer, lease), keeping_traceback)
        if lease and lease.cluster.accelerator == "logical":
            trainer = wrapped(trainer, ray_private.on_cpu)
        overdue = deadline(timeout_s, "The fit")

        def check() -> str | None:
            reason = overdue()
            return reason and reason + (lease.waiting_for() if lease else "")

        with (
            environment({name: os.environ.get(name, str(v)) for name, v in defaults.items()}),
            ray_private.leaving_sigint_alone(DataParallelTrainer),
            watch(check, give_up),
        ):
            return plain_fit(trainer)

    with mock.patch.object(DataParallelTrainer, "fit", fit):
        yield
