"""Images from S3, through Ray Data, to batches of tensors."""

from functools import partial

import pytest

from pytest_raytrain import Cluster, Gate, ImageCorpus, S3Store, Suite, Throughput
from pytest_raytrain.workloads import IngestCase

LOADERS = ["s3_parquet", "s3_url_image", "s3_read_images", "s3_tuned"]
TRANSFORMS = ["random_crop", "large_crop", "small_crop", "center_crop", "scale_up", "scale_down"]

# Each loader has these six cases, which between them have every value of every axis.
SMALL: list[dict[str, object]] = [
    {"transform": "random_crop", "batches": 16},
    {"transform": "large_crop", "batch_size": 256, "batches": 1, "pin_memory": True},
    {"transform": "small_crop", "batches": 4, "prefetch_batches": 4, "image_columns": 4},
    {"transform": "center_crop", "batches": 8, "prefetch_batches": 4, "split": "val"},
    # With a longer step, a machine with many cores would measure only that sleep.
    {"transform": "scale_up", "batches": 8, "step_s": 0.001, "pin_memory": True},
    {"transform": "scale_down", "batches": 8, "split": "test"},
]
GRID: dict[str, object] = {
    "transform": TRANSFORMS,
    "batch_size": [32, 256],
    "prefetch_batches": [1, 4],
    "pin_memory": [False, True],
}


def streamed(rows: list[dict[str, object]]) -> list[dict[str, object]]:
    """Makes a stream of each row. The first is also a cold pass, as in Ray's own benchmark."""
    first = {key: axis[0] if isinstance(axis, list) else axis for key, axis in rows[0].items()}
    return [
        {**row, "loader": loader}
        for loader in LOADERS
        for row in [*({**row, "measure": "stream"} for row in rows), first]
    ]


SUITE = Suite(
    IngestCase,
    small=streamed(SMALL),
    standard=streamed([{**GRID, "image_columns": 4, "batches": 16}]),
    full=streamed([{**GRID, "image_columns": 32, "batches": 32}]),
    without_cuda={"pin_memory": False},
)


@pytest.fixture
def image_corpus(
    request: pytest.FixtureRequest, s3_store: S3Store, ray_cluster: Cluster, case: IngestCase
) -> ImageCorpus:
    """Makes the plugin's corpus only once the case is known to fit."""
    case.check_memory(ray_cluster)
    corpus: ImageCorpus = request.getfixturevalue("image_corpus")
    return corpus


def ingest(throughput: Throughput, cluster: Cluster, corpus: ImageCorpus, case: IngestCase) -> None:
    batches = case.prepare(corpus, cluster)
    if case.measure == "stream":
        setup = partial(case.start_workers, cluster)
        measured = throughput.stream(batches, step_s=case.step_s, setup=setup)
        assert measured.rows == (measured.batches or 0) * case.batch_size
    else:
        measured = throughput.ingest(batches, step_s=case.step_s)
        assert measured.rows == measured.rounds * case.rows


# Ray says this about an operator of its own, on any small cluster.
@pytest.mark.filterwarnings("ignore:The maximum number of concurrent tasks for 'ListFiles'")
@pytest.mark.raytrain_suite(SUITE)
def test_ingest(
    throughput: Throughput, ray_cluster: Cluster, image_corpus: ImageCorpus, case: IngestCase
) -> None:
    ingest(throughput, ray_cluster, image_corpus, case)


SLOW_CONSUMER = Suite(
    IngestCase, small=[{"loader": "s3_tuned", "step_s": 0.5, "measure": "stream"}]
)


@pytest.mark.throughput(metrics={"peak_object_store_bytes": Gate(tolerance=0.5)})
@pytest.mark.raytrain_suite(SLOW_CONSUMER)
def test_slow_consumer(
    throughput: Throughput, ray_cluster: Cluster, image_corpus: ImageCorpus, case: IngestCase
) -> None:
    """The loader must wait for its consumer, and not fill the object store."""
    ingest(throughput, ray_cluster, image_corpus, case)
