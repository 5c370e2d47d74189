"""Images from S3, through Ray Data, to batches of tensors."""

import pytest

from pytest_raytrain import Cluster, ImageCorpus, Suite, Throughput
from pytest_raytrain.workloads import IngestCase

LOADERS = ["s3_parquet", "s3_url_image", "s3_read_images", "s3_tuned"]
TRANSFORMS = ["random_crop", "large_crop", "small_crop", "center_crop", "scale_up", "scale_down"]

# Six cases a loader, which between them have every value of every axis.
SMALL: list[dict[str, object]] = [
    {"transform": "random_crop", "batches": 16},
    {"transform": "large_crop", "batch_size": 256, "batches": 1, "pin_memory": True},
    {"transform": "small_crop", "batches": 4, "prefetch_batches": 4, "image_columns": 4},
    {"transform": "center_crop", "batches": 8, "prefetch_batches": 4, "split": "val"},
    {"transform": "scale_up", "batches": 8, "step_s": 0.05, "pin_memory": True},
    {"transform": "scale_down", "batches": 8, "split": "test"},
]
GRID = {
    "loader": LOADERS,
    "transform": TRANSFORMS,
    "batch_size": [32, 256],
    "prefetch_batches": [1, 4],
    "pin_memory": [False, True],
}

SUITE = Suite(
    IngestCase,
    small=[{"loader": loader, **row} for loader in LOADERS for row in SMALL],
    standard=[{**GRID, "image_columns": 4, "batches": 16}],
    full=[{**GRID, "image_columns": 32, "batches": 32}],
    without_cuda={"pin_memory": False},
)


# Ray says this about an operator of its own, on any small cluster.
@pytest.mark.filterwarnings("ignore:The maximum number of concurrent tasks for 'ListFiles'")
@pytest.mark.raytrain_suite(SUITE)
def test_ingest(
    throughput: Throughput, ray_cluster: Cluster, image_corpus: ImageCorpus, case: IngestCase
) -> None:
    measured = throughput.ingest(case.prepare(image_corpus, ray_cluster), step_s=case.step_s)
    assert measured.rows == measured.rounds * case.rows
