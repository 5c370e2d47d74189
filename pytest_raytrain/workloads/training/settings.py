"""The settings of the training loop."""

import math
from dataclasses import dataclass, field

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.model.accelerators import ACCELERATORS, Step
from pytest_raytrain.ray_compat.train import (
    require_async_upload,
    require_data_resume,
    require_preemption,
)
from pytest_raytrain.workloads.training.loaders import Loader, RayDataLoader
from pytest_raytrain.workloads.training.task import Task


@dataclass(frozen=True, kw_only=True)
class TrainingSettings:
    task: Task
    loader: Loader = field(default_factory=RayDataLoader)
    epochs: int = 6
    batch_size: int = 32
    val_batch_size: int = 256
    round_steps: int = 0
    """The number of a rank's steps in a measured round. With 0, each epoch is a round."""
    validate_every: int = 0
    """The number of steps between validations. With 0, each epoch ends with one."""
    checkpoints: bool = True
    checkpoint_every: int = 0
    """The number of steps between checkpoints, beside the one at the end of each epoch."""
    checkpoint_on_notice: bool = False
    """Whether to save a checkpoint as soon as a node is about to be preempted."""
    async_upload: bool = False
    skip_train_step: bool = False
    skip_val_step: bool = False
    emulate: Step | None = None
    """The seconds to sleep in place of the train step, or the accelerator whose time to sleep."""
    seed: int = 42

    def __post_init__(self) -> None:
        for name, kind in (("task", Task), ("loader", Loader)):
            if not isinstance(getattr(self, name), kind):
                raise RaytrainError(
                    f"{name} must be an instance of a {kind.__name__}, not {getattr(self, name)!r}."
                )
        least = dict.fromkeys(["epochs", "batch_size", "val_batch_size"], 1)
        least |= dict.fromkeys(["round_steps", "validate_every", "checkpoint_every"], 0)
        for name, smallest in least.items():
            if type(value := getattr(self, name)) is not int or value < smallest:
                raise RaytrainError(
                    f"{name} must be a whole number of {smallest} or more, not {value!r}."
                )
        seconds = isinstance(self.emulate, int | float) and 0 < self.emulate < math.inf
        if not seconds and self.emulate not in (None, *ACCELERATORS):
            raise RaytrainError(
                f"emulate is a positive number of seconds, or one of {', '.join(ACCELERATORS)}; "
                f"not {self.emulate!r}."
            )
        if self.emulate and self.skip_train_step:
            raise RaytrainError("A train step is emulated or skipped, not both.")
        self._check_checkpoints()

    @property
    def keeps_ids(self) -> bool:
        """Whether a checkpoint holds the ids of the epoch so far, to find the rest by."""
        mid_epoch = bool(self.checkpoint_every or self.checkpoint_on_notice)
        return mid_epoch and not (self.loader.repeatable or self.loader.resumes_itself)

    def _check_checkpoints(self) -> None:
        names = ("checkpoint_every", "checkpoint_on_notice", "async_upload")
        enabled = [name for name in names if getattr(self, name)]
        if enabled and not self.checkpoints:
            raise RaytrainError(f"{enabled[0]} needs checkpoints.")
        if self.checkpoint_on_notice:
            require_preemption()
        if self.async_upload:
            require_async_upload()
        if self.loader.resumes_itself:
            require_data_resume()
            if not self.task.row_id:
                raise RaytrainError(f"ray_resume needs a row_id in {type(self.task).__name__}.")
        if self.keeps_ids and not self.task.row_id:
            raise RaytrainError(
                f"{enabled[0]} cannot resume {type(self.task).__name__} in the middle of an "
                f"epoch: {type(self.loader).__name__} does not repeat its order, and the task has "
                "no row_id by which to find the rows that are left."
            )
