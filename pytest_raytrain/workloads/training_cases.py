"""The cases of the training suites."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.faults.plan import OF_NODES
from pytest_raytrain.workloads.suite import SELECTS, Measure
from pytest_raytrain.workloads.training.loop_case import LoopCase
from pytest_raytrain.workloads.transforms import IMAGE_BYTES

if TYPE_CHECKING:
    from pytest_raytrain.storage.corpus import ImageCorpus
    from pytest_raytrain.storage.store import S3Store
    from pytest_raytrain.train.trainers import MakeTrainer


@dataclass(frozen=True, kw_only=True)
class ImageTrainingCase(LoopCase):
    source: Literal["parquet", "jpeg"] = "parquet"
    architecture: str = "shufflenet_v2_x0_5"
    rows: int = 128
    val_rows: int = 0
    measure: Measure = dataclasses.field(default="pass", metadata=SELECTS)
    """A stream joins the epochs into one pass, and cuts that into as many rounds."""

    def __str__(self) -> str:
        if self.measure == "stream":
            return self._id(self.source, "stream")
        return self._id(self.source)

    def prepare(self, corpus: "ImageCorpus", make_trainer: "MakeTrainer") -> Callable[[], Any]:
        """Returns the function for `throughput.fit`."""
        from pytest_raytrain.workloads.images.classification import ImageClassification

        self.check_workers(make_trainer)
        rows, round_steps, block_bytes = self.rows, 0, None
        if self.measure == "stream":
            # Ray's shuffle buffer gives bursts of up to twice its size, and a round needs two.
            round_rows = max(self.rows, 4 * self.shuffle_buffer * self.workers)
            round_steps = math.ceil(round_rows / (self.workers * self.batch_size))
            rows, block_bytes = self._rows_of_one_pass(round_steps), self.batch_size * IMAGE_BYTES
        task = ImageClassification(
            corpus, self.architecture, self.source, train_rows=rows, val_rows=self.val_rows
        )
        return self._trainer_factory(
            task, corpus.store, make_trainer, round_steps=round_steps, block_bytes=block_bytes
        )


@dataclass(frozen=True, kw_only=True)
class _TableCase(LoopCase):
    files: int = 4
    rows_per_file: int = 25_000
    data: str = ""
    """A folder or an s3:// prefix of your own files."""
    max_cardinality: int = 10_000
    """The most rows that an embedding table has. With 0, there is no limit."""

    def _table_arguments(self) -> dict[str, Any]:
        names = ("files", "rows_per_file", "data", "max_cardinality")
        return {name: getattr(self, name) for name in names}


@dataclass(frozen=True, kw_only=True)
class TabularCase(_TableCase):
    windows: int = 1

    def __str__(self) -> str:
        return self._id("whole" if self.windows == 1 else f"windows{self.windows}")

    def prepare(self, store: "S3Store", make_trainer: "MakeTrainer") -> Callable[[], Any]:
        """Writes the files, and returns the function for `throughput.fit`."""
        self.check_workers(make_trainer)
        return self._prepare(store, make_trainer)

    def _prepare(self, store: "S3Store", make: "MakeTrainer", **more: Any) -> Callable[..., Any]:
        from pytest_raytrain.workloads.tabular.task import ShuffledTabular

        task = ShuffledTabular(store, windows=self.windows, **self._table_arguments())
        return self._trainer_factory(task, store, make, **more)


@dataclass(frozen=True, kw_only=True)
class RecoveryCase(TabularCase):
    fault: Literal[
        "raise_error",
        "kill_worker",
        "kill_node",
        "preempt",
        "lose_node",
        "add_node",
        "kill_during_checkpoint",
        "kill_data_task",
        "straggle",
        "s3_outage",
        "s3_slowdown",
        "s3_errors",
    ] = "kill_worker"
    fault_step: int = 60
    fault_s: float = 3.0
    """How long a straggler, a notice or a fault of the store lasts."""
    loader: Literal["ray_data", "torch"] = "ray_data"
    ray_resume: bool = False
    async_upload: bool = False
    checkpoint_on_notice: bool = False
    nodes: Literal[1, 2] = 1
    """The number of nodes in a local cluster. A fault of a node always gets two."""
    spare_workers: int = 0
    """The number of workers that an elastic trainer can do without, or gains on `add_node`."""
    epochs: int = 3
    batch_size: int = 500
    rows_per_file: int = 10_000
    windows: int = 2
    checkpoints: Literal["default", "s3"] = "s3"
    checkpoint_every: int = 16
    max_failures: int = 2
    """On Ray 2.55, one lost node can count as two failures."""

    @classmethod
    def defaults_on(cls, gpus: int, values: Mapping[str, Any]) -> dict[str, Any]:
        """A case on two nodes has a cluster of its own, with a worker on each and no GPU."""
        if values.get("nodes") == 2 or values.get("fault") in OF_NODES:
            return {}
        return super().defaults_on(gpus, values)

    def __str__(self) -> str:
        return f"{self.fault}-{super().__str__()}"

    def prepare(self, store: "S3Store", make_trainer: "MakeTrainer") -> Callable[[], Any]:
        """Writes the files, and returns the function for `train_faults.run`."""
        if self.ray_resume and (self.windows != 1 or self.loader != "ray_data"):
            raise RaytrainError(
                "ray_resume needs loader=ray_data and windows=1: Ray looks for the ids in the read."
            )
        if self.fault == "add_node":
            fewest, most = self.workers, self.workers + self.spare_workers
        else:
            fewest, most = self.workers - self.spare_workers, self.workers
        self.check_workers(make_trainer, fewest)
        make = self._prepare(
            store,
            make_trainer,
            ray_resume=self.ray_resume,
            async_upload=self.async_upload,
            checkpoint_on_notice=self.checkpoint_on_notice,
        )
        return partial(make, num_workers=(fewest, most)) if self.spare_workers else make


@dataclass(frozen=True, kw_only=True)
class RecsysCase(_TableCase):
    loader: Literal["ray_data", "mock"] = "ray_data"
    rows_per_file: int = 4096
    embedding_size: int = 16

    def __str__(self) -> str:
        return self._id()

    def prepare(self, store: "S3Store", make_trainer: "MakeTrainer") -> Callable[[], Any]:
        """Writes the files and counts their categories. Returns the function to measure."""
        from pytest_raytrain.workloads.recsys import Recsys

        self.check_workers(make_trainer)
        task = Recsys(store, embedding_size=self.embedding_size, **self._table_arguments())
        return self._trainer_factory(task, store, make_trainer)
