"""Tabular rows, shuffled afresh for every epoch: only consumed, and into an embedding model."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

from pytest_raytrain import S3Store, Suite, Throughput
from pytest_raytrain.workloads import TabularCase

if TYPE_CHECKING:  # Its import brings torch, which would slow every collection of this folder.
    from pytest_raytrain import MakeTrainer

# 30 files of these rows hold about 49 GB.
FULL = {
    "workers": 16,
    "epochs": 10,
    "batch_size": 250_000,
    "files": 30,
    "rows_per_file": 34_000_000,
    "max_cardinality": 0,
    "windows": [1, 30],
}
STANDARD = {"batch_size": 50_000, "files": 16, "rows_per_file": 500_000, "max_cardinality": 0}

SUITE = Suite(
    TabularCase,
    small=[{"step": ["skip", "full"], "windows": [1, 2], "batch_size": 5000}],
    standard=[{**STANDARD, "step": ["skip", "full"], "windows": [1, 4]}],
    full=[{**FULL, "step": ["skip", "full"]}, {**FULL, "step_s": 1.0}],
)


@pytest.mark.raytrain_suite(SUITE)
def test_shuffled_ingest(
    throughput: Throughput, make_trainer: MakeTrainer, s3_store: S3Store, case: TabularCase
) -> None:
    fit = throughput.fit(case.prepare(s3_store, make_trainer)).fits[-1]
    assert len({worker["rows"] for worker in fit.workers}) == 1
    assert all(0 <= epoch["left_out"] < case.workers for epoch in fit.result.return_value)
