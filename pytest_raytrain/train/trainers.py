"""The objects behind the `make_trainer` and `run_on_workers` fixtures."""

import dataclasses
import uuid
from collections.abc import Callable, Mapping
from typing import Any

from ray.train import FailureConfig, RunConfig, ScalingConfig
from ray.train.torch import TorchConfig, TorchTrainer

from pytest_raytrain.cluster.connection import ClusterConnection
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.storage.store import S3Store
from pytest_raytrain.train.checkpoints import Place, storage_in
from pytest_raytrain.train.guard import admitted, collective_timeout_s
from pytest_raytrain.train.placement import check_room, scaling_for
from pytest_raytrain.train.returning import values_of


class MakeTrainer:
    def __init__(
        self, connection: ClusterConnection, place: Callable[[], Place], timeout_s: float
    ) -> None:
        self._connection = connection
        self._place = place
        self._timeout_s = timeout_s

    def __call__(
        self,
        train_fn: Callable[..., Any],
        *,
        num_workers: int | tuple[int, int] | None = None,
        resources_per_worker: Mapping[str, float] | None = None,
        max_failures: int | None = None,
        storage: S3Store | None = None,
        trainer_cls: type = TorchTrainer,
        scaling_config: ScalingConfig | None = None,
        run_config: RunConfig | None = None,
        **arguments: Any,
    ) -> Any:
        """Returns a trainer that suits the cluster. Other arguments go to `trainer_cls`."""
        cluster = self._connection.cluster
        if scaling_config is None:
            scaling_config = scaling_for(
                cluster,
                1 if num_workers is None else num_workers,
                resources_per_worker or {},
                reads_data=bool(arguments.get("datasets")),
            )
        elif num_workers is not None or resources_per_worker is not None:
            raise RaytrainError(
                "Give num_workers and resources_per_worker inside scaling_config, or without it."
            )
        if issubclass(trainer_cls, TorchTrainer):
            config = arguments.get("torch_config") or TorchConfig()
            if config.timeout_s == TorchConfig.timeout_s:
                timeout_s = collective_timeout_s(self._timeout_s)
                config = dataclasses.replace(config, timeout_s=timeout_s)
            # NCCL, Ray's choice for any GPU, needs a real one.
            backend = config.backend or (None if cluster.device == "cuda" else "gloo")
            arguments["torch_config"] = dataclasses.replace(config, backend=backend)
        trainer = trainer_cls(
            train_fn,
            scaling_config=scaling_config,
            run_config=self._run_config(run_config or RunConfig(), max_failures, storage),
            **arguments,
        )
        # The guard does this too, but not where another process fits it, as in a Tune trial.
        return admitted(trainer, self._connection)

    def _check_room(self, num_workers: int) -> None:
        """Lets a suite's case fail for lack of room before it spends time on making its data."""
        connection = self._connection
        if (nodes := connection.possible_nodes()) is not None:
            scaling = scaling_for(connection.cluster, num_workers, {}, reads_data=False)
            check_room(scaling, nodes, reads_data=False)

    def _run_config(
        self, config: RunConfig, max_failures: int | None, storage: S3Store | None
    ) -> RunConfig:
        changes: dict[str, Any] = {}
        # Ray's default name is the time, and it resumes from any earlier run of the same name.
        if (config.name or "").startswith("ray_train_run-"):
            changes["name"] = f"raytrain-{uuid.uuid4().hex[:12]}"
        if max_failures is not None:
            failures = config.failure_config or FailureConfig()
            if failures.max_failures not in (0, max_failures):
                raise RaytrainError("Give max_failures by itself or in run_config, not in both.")
            changes["failure_config"] = dataclasses.replace(failures, max_failures=max_failures)
        if config.storage_filesystem is None and config.storage_path == RunConfig().storage_path:
            changes |= storage_in(storage or self._place())
        elif storage is not None:
            raise RaytrainError("Give storage= or a storage_path in run_config, not both.")
        return dataclasses.replace(config, **changes)


class RunOnWorkers:
    def __init__(self, make_trainer: MakeTrainer) -> None:
        self._make_trainer = make_trainer

    def __call__(self, fn: Callable[..., Any], **arguments: Any) -> list[Any]:
        """Returns each rank's value of `fn`. The arguments are those of `make_trainer`."""
        return values_of(self._make_trainer(fn, **arguments))
