"""Documents, tokenised and packed to one length: only consumed, and into a language model."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import pytest

from pytest_raytrain import Cluster, S3Store, Suite, Throughput
from pytest_raytrain.workloads import LanguageModelCase, TextCase, count_tokens

if TYPE_CHECKING:  # Its import brings torch, which would slow every collection of this folder.
    from pytest_raytrain import MakeTrainer

SOURCES = ["parquet", "jsonl"]
INGEST = Suite(
    TextCase,
    small=[{"source": SOURCES}],
    standard=[{"source": SOURCES, "files": 64, "length": [512, 4096]}],
    full=[{"source": SOURCES, "files": 1024, "length": [2048, 32_768], "batch_size": [8, 64]}],
)
LOADERS = ["ray_data", "mock"]
STANDARD = {"files": 64, "width": 256, "layers": 4, "length": 512, "round_steps": 20}
# These are GPT-2's sizes.
FULL = {"files": 1024, "width": 768, "layers": 12, "length": 1024, "workers": 16}
TRAINING = Suite(
    LanguageModelCase,
    small=[{"loader": LOADERS}],
    standard=[{"loader": LOADERS, **STANDARD}],
    full=[{"loader": LOADERS, **FULL}],
)


@pytest.fixture(autouse=True)
def libraries(case: TextCase | LanguageModelCase) -> None:
    if reason := case.unavailable():
        pytest.skip(reason)


# Ray says this about an operator of its own, on any small cluster.
@pytest.mark.filterwarnings("ignore:The maximum number of concurrent tasks for 'ListFiles'")
@pytest.mark.raytrain_suite(INGEST)
def test_tokenise(
    throughput: Throughput, ray_cluster: Cluster, s3_store: S3Store, case: TextCase
) -> None:
    throughput.check("tokens", case.token_digest(s3_store))
    batches = case.prepare(s3_store, ray_cluster)
    measured = throughput.stream(batches, count=count_tokens, unit="tokens")
    assert measured.rows == (measured.batches or 0) * case.batch_size * case.length


@pytest.mark.raytrain_suite(TRAINING)
def test_language_model(
    throughput: Throughput, make_trainer: MakeTrainer, s3_store: S3Store, case: LanguageModelCase
) -> None:
    throughput.check("tokens", case.token_digest(s3_store))
    measured = throughput.fit(case.prepare(s3_store, make_trainer), count_tokens, unit="tokens")
    assert measured.rows == (measured.batches or 0) * case.batch_size * case.length
    (epoch,) = measured.fits[-1].result.return_value
    assert epoch["loss"] is None or math.isfinite(epoch["loss"])
