"""The cases of the training suites. Light to import: every run of perf_tests collects them."""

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
    from pytest_raytrain.workloads.training.task import Task


@dataclass(frozen=True, kw_only=True)
class ImageTrainingCase(LoopCase):
    source: Literal["parquet", "jpeg"] = "parquet"
    architecture: str = "shufflenet_v2_x0_5"
    rows: int = 128
    val_rows: int = 0
    measure: Measure = dataclasses.field(default="pass", metadata=SELECTS)
    """A stream joins the epochs into one pass, and cuts that into as many rounds."""

    def __str__(self) -> str:
        return self._id(self.source, *["stream"] * (self.measure == "stream"))

    def prepare(self, corpus: "ImageCorpus", make_trainer: "MakeTrainer") -> Callable[[], Any]:
        """For `throughput.fit`."""
        from pytest_raytrain.workloads.classification import ImageClassification

        self.check_workers(make_trainer)
        task = partial(ImageClassification, corpus, self.architecture, self.source)
        if self.measure == "pass":
            return self._maker(task(self.rows, self.val_rows), corpus.store, make_trainer)
        step_rows = self.workers * self.batch_size
        # Ray's shuffle buffer lets rows out in bursts of up to twice its size. A round needs two.
        steps = math.ceil(max(self.rows, 4 * self.shuffle_buffer * self.workers) / step_rows)
        return self._maker(
            task(self._rows_of_one_pass(steps), self.val_rows),
            corpus.store,
            make_trainer,
            round_steps=steps,
            block_bytes=self.batch_size * IMAGE_BYTES,
        )


@dataclass(frozen=True, kw_only=True)
class _TableCase(LoopCase):
    files: int = 4
    rows_per_file: int = 25_000
    data: str = ""
    """A folder or an s3:// prefix of your own files."""
    max_cardinality: int = 10_000
    """Caps each embedding table. 0 does not."""

    def _table_arguments(self) -> dict[str, Any]:
        names = ("files", "rows_per_file", "data", "max_cardinality")
        return {name: getattr(self, name) or None for name in names}


@dataclass(frozen=True, kw_only=True)
class TabularCase(_TableCase):
    windows: int = 1

    def __str__(self) -> str:
        return self._id("whole" if self.windows == 1 else f"windows{self.windows}")

    def prepare(self, store: "S3Store", make_trainer: "MakeTrainer") -> Callable[[], Any]:
        """Write the files, outside any round. For `throughput.fit`."""
        self.check_workers(make_trainer)
        return self._maker(self._task(store), store, make_trainer)

    def _task(self, store: "S3Store") -> "Task":
        from pytest_raytrain.workloads.tabular import ShuffledTabular

        return ShuffledTabular(store, windows=self.windows, **self._table_arguments())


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
    """Of a local cluster. A fault of a node always has two."""
    spare_workers: int = 0
    """Makes the trainer elastic: it can do with this many fewer, or grow by them on `add_node`."""
    epochs: int = 3
    batch_size: int = 500
    rows_per_file: int = 10_000
    windows: int = 2
    checkpoints: Literal["default", "s3"] = "s3"
    checkpoint_every: int = 16
    max_failures: int = 2
    """On Ray 2.55 a lost node can cost two."""

    @classmethod
    def defaults_on(cls, gpus: int, values: Mapping[str, Any]) -> dict[str, Any]:
        """A case on two nodes has a cluster of its own, with a worker on each and no GPU."""
        if values.get("nodes") == 2 or values.get("fault") in OF_NODES:
            return {}
        return super().defaults_on(gpus, values)

    def __str__(self) -> str:
        return f"{self.fault}-{super().__str__()}"

    def prepare(self, store: "S3Store", make_trainer: "MakeTrainer") -> Callable[[], Any]:
        """Write the files, outside any round. For `train_faults.run`."""
        if self.ray_resume and (self.windows != 1 or self.loader != "ray_data"):
            raise RaytrainError(
                "ray_resume needs loader=ray_data and windows=1: Ray looks for the ids in the read."
            )
        other = self.workers + (1 if self.fault == "add_node" else -1) * self.spare_workers
        self.check_workers(make_trainer, min(self.workers, other))
        make = self._maker(
            self._task(store),
            store,
            make_trainer,
            ray_resume=self.ray_resume,
            async_upload=self.async_upload,
            checkpoint_on_notice=self.checkpoint_on_notice,
        )
        if not self.spare_workers:
            return make
        return partial(make, num_workers=tuple(sorted([self.workers, other])))


@dataclass(frozen=True, kw_only=True)
class RecsysCase(_TableCase):
    loader: Literal["ray_data", "mock"] = "ray_data"
    rows_per_file: int = 4096
    embedding_size: int = 16

    def __str__(self) -> str:
        return self._id()

    def prepare(self, store: "S3Store", make_trainer: "MakeTrainer") -> Callable[[], Any]:
        """Write the files and count their categories, outside any round. For `throughput.fit`."""
        from pytest_raytrain.workloads.recsys import Recsys

        self.check_workers(make_trainer)
        task = Recsys(store, embedding_size=self.embedding_size, **self._table_arguments())
        return self._maker(task, store, make_trainer)
