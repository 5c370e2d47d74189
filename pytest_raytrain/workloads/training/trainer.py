"""The trainer that runs the training loop."""

import warnings
from dataclasses import dataclass
from typing import Any

from ray.data import ExecutionResources
from ray.train import CheckpointConfig, DataConfig, RunConfig
from ray.train.torch import TorchConfig

from pytest_raytrain.train.trainers import MakeTrainer
from pytest_raytrain.workloads.training.loop import Loop
from pytest_raytrain.workloads.training.settings import TrainingSettings


@dataclass(frozen=True, kw_only=True)
class Training(TrainingSettings):
    def trainer(self, make_trainer: MakeTrainer, **arguments: Any) -> Any:
        """For `throughput.fit`. The arguments are `make_trainer`'s, such as `num_workers`."""
        if self.task.backend:
            arguments.setdefault("torch_config", TorchConfig(backend=self.task.backend))
        if limit := self.task.object_store_bytes:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", DeprecationWarning)  # Ray's, about its defaults.
                options = DataConfig.default_ingest_options()
            options.resource_limits = ExecutionResources.for_limits(object_store_memory=limit)
            arguments.setdefault("dataset_config", DataConfig(execution_options=options))
        arguments.setdefault(
            "run_config", RunConfig(checkpoint_config=CheckpointConfig(num_to_keep=2))
        )
        return make_trainer(
            lambda: Loop(self).run(), datasets=self.loader.datasets(self.task), **arguments
        )
