"""The trainer that runs the training loop."""

import warnings
from dataclasses import dataclass
from typing import Any

import ray.train
from ray.data import ExecutionResources
from ray.train import CheckpointConfig, DataConfig, RunConfig
from ray.train.torch import TorchConfig

from pytest_raytrain.train.trainers import MakeTrainer
from pytest_raytrain.workloads.training.loop import Loop
from pytest_raytrain.workloads.training.settings import TrainingSettings


@dataclass(frozen=True, kw_only=True)
class Training(TrainingSettings):
    def trainer(self, make_trainer: MakeTrainer, **arguments: Any) -> Any:
        """Returns a trainer for `throughput.fit`. It passes the arguments on to `make_trainer`."""
        if self.task.backend:
            arguments.setdefault("torch_config", TorchConfig(backend=self.task.backend))
        data: dict[str, Any] = {}
        if self.loader.resumes_itself:
            # By default Ray deletes an epoch's ids at its end, before the next checkpoint is safe.
            config = ray.train.DatasetCheckpointConfig(
                id_column=str(self.task.row_id), delete_checkpoints_after_epoch=False
            )
            data["dataset_checkpoint_configs"] = {"train": config}
        if limit := self.task.object_store_bytes:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", DeprecationWarning)  # Ray's, about its defaults.
                options = DataConfig.default_ingest_options()
            options.resource_limits = ExecutionResources.for_limits(object_store_memory=limit)
            data["execution_options"] = options
        if data:
            arguments.setdefault("dataset_config", DataConfig(**data))
        arguments.setdefault(
            "run_config", RunConfig(checkpoint_config=CheckpointConfig(num_to_keep=2))
        )
        return make_trainer(
            lambda: Loop(self).run(), datasets=self.loader.datasets(self.task), **arguments
        )
