"""Images from S3, through a model in a pool of actors, to Parquet."""

import pytest

from pytest_raytrain import Cluster, ImageCorpus, Suite, Throughput
from pytest_raytrain.workloads import InferenceCase

SUITE = Suite(
    InferenceCase,
    small=[
        {"batch_size": [16, 64], "actors": 1},
        {"batch_size": 16, "actors": 2},
        {"batch_size": 64, "actors": 2, "step": "a100-resnet50"},
    ],
    standard=[
        {"architecture": "resnet18", "batch_size": [32, 256], "actors": [1, 2]},
        {"step": "a100-resnet50", "batch_size": 256, "actors": [1, 2]},
    ],
    full=[
        {"architecture": "resnet50", "batch_size": [256, 1024], "actors": [1, 4, 16]},
        {"step": "a100-resnet50", "batch_size": 1024, "actors": [1, 4, 16]},
    ],
)
# These rows end within a file and within a batch, where rows are most easily lost.
CHECKED_ROWS = 300


@pytest.mark.raytrain_suite(SUITE)
def test_classify_images(
    throughput: Throughput, ray_cluster: Cluster, image_corpus: ImageCorpus, case: InferenceCase
) -> None:
    job = case.prepare(image_corpus, ray_cluster)
    # The measured job is ended in its midst, so a short one shows that no row is left out.
    job.run(CHECKED_ROWS)
    (whole,) = job.written()
    assert whole["id"].to_pylist() == list(range(CHECKED_ROWS))
    throughput.check("first scores", whole["score"][:8], rtol=0.02)

    measured = throughput.job(job.run, steady=True)
    runs = [table["id"] for table in job.written()[1:]]
    assert sum(len(ids.unique()) for ids in runs) == sum(map(len, runs)) >= measured.rows
