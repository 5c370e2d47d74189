"""Image classification under DistributedDataParallel, from three loaders."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

from pytest_raytrain import ImageCorpus, S3Store, Suite, Throughput
from pytest_raytrain.workloads import ImageTrainingCase

if TYPE_CHECKING:  # Its import brings torch, which would slow every collection of this folder.
    from pytest_raytrain import MakeTrainer

# The cases that validate and checkpoint measure whole epochs, since that is what follows each.
STREAM = {"measure": "stream"}
SMALL: list[dict[str, object]] = [
    {"loader": "ray_data", "val_rows": 32, "checkpoints": "s3"},
    {"loader": "ray_data", "source": "jpeg", "step": "skip", "shuffle_buffer": 64, **STREAM},
    {"loader": "ray_data", "source": "jpeg", "step": "a100-resnet50", "rows": 256, **STREAM},
    {"loader": "torch", "source": "jpeg", "val_rows": 32, "checkpoints": "default"},
    {"loader": "torch", "step": "skip", "shuffle_buffer": 64, "rows": 512, **STREAM},
    {"loader": "mock"},
]


def grid(**sizes: object) -> list[dict[str, object]]:
    every = {"step": ["full", "skip"], "checkpoints": "default", **sizes}
    real = {"loader": ["ray_data", "torch"], "source": ["parquet", "jpeg"]}
    return [
        {**every, **real, "shuffle_buffer": [0, 1024]},
        {**every, "loader": "mock", "step": "full"},
    ]


SUITE = Suite(
    ImageTrainingCase,
    small=SMALL,
    standard=grid(architecture="resnet18", rows=4096, val_rows=1024, loader_processes=2),
    full=grid(architecture="resnet50", rows=65_536, val_rows=8192, loader_processes=8, workers=16),
)


@pytest.fixture
def image_corpus(
    request: pytest.FixtureRequest,
    s3_store: S3Store,
    make_trainer: MakeTrainer,
    case: ImageTrainingCase,
) -> ImageCorpus:
    """Makes the plugin's corpus only once the case is known to fit."""
    case.check_workers(make_trainer)
    corpus: ImageCorpus = request.getfixturevalue("image_corpus")
    return corpus


@pytest.mark.raytrain_suite(SUITE)
def test_image_classification(
    throughput: Throughput,
    make_trainer: MakeTrainer,
    image_corpus: ImageCorpus,
    case: ImageTrainingCase,
) -> None:
    measured = throughput.fit(case.prepare(image_corpus, make_trainer))
    epochs = measured.fits[-1].result.return_value
    if case.measure == "pass":
        assert measured.rows == measured.rounds * epochs[-1]["rows"]
    else:
        assert measured.rows == (measured.batches or 0) * case.batch_size
    assert all(0 <= epoch["left_out"] < case.workers for epoch in epochs)
