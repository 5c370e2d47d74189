"""Measures the job that $JOB names, after the change that the prediction in $CHANGE assumes."""

import json
import os
import time
from pathlib import Path

import pytest

from benchmarks.job_advice.jobs import JOBS, Job
from pytest_raytrain import Cluster, Throughput


@pytest.mark.throughput(min_rounds=2, max_rounds=2)
def test_job(throughput: Throughput, ray_cluster: Cluster, tmp_path: Path) -> None:
    run = JOBS[os.environ["JOB"]]
    job = Job(folder=tmp_path, prediction=json.loads(os.environ["CHANGE"]))
    job.make_tables()
    throughput.job(lambda: run(job), count="input")
    if not job.prediction:
        # The workers are warm by now, so the larger job needs no warm-up of its own.
        larger = Job(folder=tmp_path, times=int(os.environ["TIMES"]))
        larger.make_tables()
        began = time.monotonic()
        run(larger)
        Path(os.environ["LARGER_SECONDS"]).write_text(str(time.monotonic() - began))
