"""TorchRec's DLRM-DCN with sharded embeddings, on Criteo-shaped rows."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

from pytest_raytrain import Cluster, S3Store, Suite, Throughput, workloads
from pytest_raytrain.workloads import RecsysCase

if TYPE_CHECKING:  # Its import brings torch, which would slow every collection of this folder.
    from pytest_raytrain import MakeTrainer

CASES: list[dict[str, object]] = [
    {"loader": "ray_data", "checkpoints": "default"},
    {"loader": "ray_data", "step": "skip", "skip_val_step": True},
    {"loader": "mock"},
]
MODEL = {"embedding_size": 128, "batch_size": 8192, "val_batch_size": 8192}
STANDARD = {**MODEL, "files": 9, "rows_per_file": 131_072, "max_cardinality": 100_000}
FULL = {**MODEL, "files": 65, "rows_per_file": 1_048_576, "max_cardinality": 0, "workers": 16}

SUITE = Suite(
    RecsysCase,
    small=[{**case, "batch_size": 512} for case in CASES],
    standard=[{**case, **STANDARD} for case in CASES],
    full=[{**case, **FULL, "checkpoints": "none"} for case in CASES],
)


@pytest.fixture(autouse=True)
def torchrec(ray_cluster: Cluster) -> None:
    if reason := workloads.Recsys.unavailable():
        pytest.skip(reason)


@pytest.mark.raytrain_suite(SUITE)
def test_dlrm(
    throughput: Throughput, make_trainer: MakeTrainer, s3_store: S3Store, case: RecsysCase
) -> None:
    fit = throughput.fit(case.prepare(s3_store, make_trainer)).fits[-1]
    assert all(0 <= epoch["left_out"] < case.workers for epoch in fit.result.return_value)
