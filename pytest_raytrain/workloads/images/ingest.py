"""One case of the image ingest suite."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, Literal

from pytest_raytrain.cluster.shape import WORKER_BYTES
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.model.accelerators import Step, check_step
from pytest_raytrain.process.importing import without_collection
from pytest_raytrain.workloads.sizing import check_minimums, cores_of, feeding_cores
from pytest_raytrain.workloads.suite import SELECTS, Measure
from pytest_raytrain.workloads.transforms import IMAGE_BYTES, TransformName, image_transform

if TYPE_CHECKING:
    from pytest_raytrain.cluster.handle import Cluster
    from pytest_raytrain.storage.corpus import ImageCorpus

_BLOCK_ROWS = 32
_ROWS_AHEAD = 8 * _BLOCK_ROWS
# A stream has these rows for each core. They last a fast core half a minute, which is enough.
_STREAM_ROWS, _TUNED_STREAM_ROWS = 8192, 32_768
_BATCHES = 32


@dataclass(frozen=True, kw_only=True)
class IngestCase:
    loader: Literal["s3_parquet", "s3_url_image", "s3_read_images", "s3_tuned"] = "s3_parquet"
    transform: TransformName = "random_crop"
    batch_size: int = 32
    prefetch_batches: int = 1
    image_columns: int = 1
    batches: int = _BATCHES
    """The number of batches in one pass."""
    step_s: Step = 0.0
    split: Literal["train", "val", "test"] = "train"
    pin_memory: bool = False
    measure: Measure = field(default="pass", metadata=SELECTS)

    def __post_init__(self) -> None:
        check_minimums(self, batch_size=1, image_columns=1, batches=1, prefetch_batches=0)
        check_step(self.step_s, "step_s")
        if self.measure == "stream":
            # A stream has no passes, so cases that differ only in `batches` are the same case.
            object.__setattr__(self, "batches", _BATCHES)

    def __str__(self) -> str:
        """Returns the test's id. It ends in a word, so that `-k cols4-` leaves out `cols40`."""
        length = "-stream" if self.measure == "stream" else f"x{self.batches}"
        words = [self.loader, self.transform, f"bs{self.batch_size}{length}"]
        words += [f"pf{self.prefetch_batches}", f"cols{self.image_columns}"]
        if isinstance(self.step_s, str):
            words.append(self.step_s)
        elif self.step_s:
            words.append(f"step{self.step_s * 1000:g}ms")
        if self.pin_memory:
            words.append("pinned")
        return "-".join([*words, self.split])

    @property
    def rows(self) -> int:
        """The number of rows in one pass."""
        return self.batches * self.batch_size

    @property
    def _stream_rows(self) -> int:
        """The rows of a stream for each core. Prefetching large batches uses up more of them."""
        usual = _TUNED_STREAM_ROWS if self.loader == "s3_tuned" else _STREAM_ROWS
        return max(usual, _BATCHES * self.prefetch_batches * self.batch_size)

    def prepare(self, corpus: "ImageCorpus", cluster: "Cluster") -> Callable[[], Iterable[Any]]:
        """Checks that the case can run and plans its dataset. Returns the function to measure."""
        _import_loader(self.loader, self.transform)
        from pytest_raytrain.workloads.images import datasets
        from pytest_raytrain.workloads.streaming import in_small_blocks, limit_read_ahead

        if self.pin_memory and cluster.device != "cuda":
            raise RaytrainError("pin_memory needs a CUDA device: run with --gpu.")
        self.check_memory(cluster)
        plan = partial(
            getattr(datasets, self.loader),
            corpus,
            split=self.split,
            transform=self.transform,
            image_columns=self.image_columns,
        )
        cores = feeding_cores(cluster)
        if self.measure == "pass":
            dataset = plan(rows=self.rows)
        elif self.loader == "s3_tuned":
            dataset = plan(rows=cores * self._stream_rows)
        else:
            row_bytes = self.image_columns * IMAGE_BYTES
            whole = partial(plan, rows=cores * self._stream_rows)
            dataset = in_small_blocks(whole, _BLOCK_ROWS * row_bytes)
            consumed = 2 * (self.prefetch_batches + 1) * self.batch_size
            limit_read_ahead(dataset, (consumed + cores * _ROWS_AHEAD) * row_bytes)
        return partial(
            dataset.iter_torch_batches,
            batch_size=self.batch_size,
            prefetch_batches=self.prefetch_batches,
            drop_last=True,
            device=cluster.device,
            pin_memory=self.pin_memory,
        )

    def start_workers(self, cluster: "Cluster") -> None:
        """Has the workers import the loader. Pass it as a stream's `setup`, which is not timed."""
        from pytest_raytrain.workloads.streaming import start_workers

        # With a GPU, the consumer needs a worker too.
        spare = 1 if cluster.device == "cuda" else 0
        imports = partial(_import_loader, self.loader, self.transform)
        start_workers(imports, cores=cores_of(cluster), spare=spare)

    def check_memory(self, cluster: "Cluster") -> None:
        """Refuses a case that would spill to disk or be killed: neither measures the pipeline."""
        batch = self.batch_size * self.image_columns * IMAGE_BYTES
        in_flight = min(self.prefetch_batches + 1, self.batches)
        # The consumer's node holds the blocks of the batches in flight, and on its heap each of
        # them once more as a tensor, beside one being joined and the one in use.
        needs = {"object_store_memory": in_flight * batch, "memory": (in_flight + 2) * batch}
        nodes = [node for node in cluster.nodes if node.get("GPU")] or cluster.nodes
        for resource, needed in needs.items():
            if needed > (most := max(_room(node, resource) for node in nodes)):
                raise RaytrainError(
                    f"This case needs {needed / 1e9:.1f} GB of {resource.replace('_', ' ')} on one "
                    f"node, and the largest has {most / 1e9:.1f} GB beside its workers: "
                    f"{in_flight} batches are in flight, each of {self.batch_size} rows × "
                    f"{self.image_columns} images = {batch / 1e9:.2f} GB. Lower batch_size, "
                    "image_columns or prefetch_batches with --raytrain-set, or use larger nodes."
                )


def _room(node: Mapping[str, float], resource: str) -> float:
    workers = node.get("CPU", 0) * WORKER_BYTES if resource == "memory" else 0
    return max(0.0, node.get(resource, 0) - workers)


def _import_loader(loader: str, transform: str) -> None:
    with without_collection():
        import_module("pytest_raytrain.workloads.images.datasets")
        image_transform(transform)
        if loader == "s3_tuned":
            import_module("torchvision.transforms.v2")
