"""What the cases of all training suites have in common."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.model.accelerators import Accelerator
from pytest_raytrain.workloads.sizing import check_minimums

if TYPE_CHECKING:
    from pytest_raytrain.storage.store import S3Store
    from pytest_raytrain.train.trainers import MakeTrainer
    from pytest_raytrain.workloads.training.task import Task

_MAY_BE_ZERO = {
    *("shuffle_buffer", "prefetch_batches", "loader_processes", "validate_every", "val_rows"),
    *("step_s", "max_failures", "max_cardinality", "checkpoint_every", "spare_workers"),
}
# An id has these in words of its own, or leaves them out since they may be paths.
_NOT_NAMED = {
    *("loader", "step", "step_s", "workers", "batch_size", "source", "data", "windows", "fault"),
    *("measure", "documents", "tokeniser", "model"),
}


@dataclass(frozen=True, kw_only=True)
class LoopCase:
    loader: Literal["ray_data", "torch", "mock"] = "ray_data"
    step: Literal["full", "skip", Accelerator] = "full"
    step_s: float = 0.0
    """The length of an emulated train step. Unless it is 0, it overrules `step`."""
    workers: int = 2
    epochs: int = 6
    batch_size: int = 32
    val_batch_size: int = 256
    validate_every: int = 0
    skip_val_step: bool = False
    shuffle_buffer: int = 0
    prefetch_batches: int = 1
    loader_processes: int = 1
    checkpoints: Literal["none", "default", "s3"] = "none"
    checkpoint_every: int = 0
    max_failures: int = 0

    def __post_init__(self) -> None:
        for name, value in dataclasses.asdict(self).items():
            if type(value) in (int, float):
                check_minimums(self, **{name: 0 if name in _MAY_BE_ZERO else 1})

    @classmethod
    def defaults_on(cls, gpus: int, values: Mapping[str, Any]) -> dict[str, Any]:
        return {"workers": min(cls.workers, gpus)}

    def check_workers(self, make: "MakeTrainer", workers: int | None = None) -> None:
        """Refuses more workers than the cluster can hold, before any data is made."""
        if not hasattr(make, "_check_room"):
            return  # The test has wrapped the fixture.
        try:
            make._check_room(workers or self.workers)
        except RaytrainError as error:
            raise RaytrainError(f"{error} Use fewer with --raytrain-set workers=N.") from None

    def _id(self, *suite_words: str) -> str:
        """Every field that is not at its default is named, so that no two cases share an id."""
        step = f"step{self.step_s * 1000:g}ms" if self.step_s else self.step
        words = [self.loader, *suite_words, step, f"w{self.workers}", f"bs{self.batch_size}"]
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if value != field.default and field.name not in _NOT_NAMED:
                words.append(f"{field.name}:{value}")
        return "-".join(words)

    def _rows_of_one_pass(self, round_steps: int) -> int:
        """Returns the rows of all rounds, and of an unmeasured one in which the pipeline drains."""
        return ((self.epochs + 1) * round_steps - 1) * self.workers * self.batch_size

    def _trainer_factory(
        self,
        task: "Task",
        store: "S3Store",
        make: "MakeTrainer",
        *,
        round_steps: int = 0,
        block_bytes: int | None = None,
        ray_resume: bool = False,
        **settings: Any,
    ) -> Callable[..., Any]:
        """With `round_steps`, the task must have the rows of all the epochs in a single one."""
        from pytest_raytrain.workloads.training import loaders
        from pytest_raytrain.workloads.training.trainer import Training

        buffers = {"shuffle_buffer": self.shuffle_buffer, "prefetch_batches": self.prefetch_batches}
        emulate = self.step_s or (None if self.step == "full" or self.step == "skip" else self.step)
        ray_data = loaders.RayDataLoader(**buffers, block_bytes=block_bytes, ray_resume=ray_resume)
        torch = loaders.TorchLoader(**buffers, processes=self.loader_processes)
        by_name = {"ray_data": ray_data, "torch": torch, "mock": loaders.MockLoader()}
        training = Training(
            task=task,
            loader=by_name[self.loader],
            epochs=1 if round_steps else self.epochs,
            round_steps=round_steps,
            batch_size=self.batch_size,
            val_batch_size=self.val_batch_size,
            validate_every=self.validate_every,
            checkpoints=self.checkpoints != "none",
            checkpoint_every=self.checkpoint_every,
            skip_train_step=self.step == "skip" and not emulate,
            skip_val_step=self.skip_val_step,
            emulate=emulate,
            **settings,
        )
        return partial(
            training.trainer,
            make,
            num_workers=self.workers,
            max_failures=self.max_failures,
            storage=store if self.checkpoints == "s3" else None,
        )
