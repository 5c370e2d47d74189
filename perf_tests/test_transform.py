"""Tables from S3, filtered, then aggregated, joined or sorted, and written back."""

from dataclasses import asdict

import pytest

from pytest_raytrain import Cluster, S3Store, Suite, Throughput
from pytest_raytrain.workloads.table_jobs.case import TransformCase

OPERATIONS = ["aggregate", "join", "sort"]
SUITE = Suite(
    TransformCase,
    small=[{"operation": OPERATIONS}],
    standard=[{"operation": OPERATIONS, "files": 16, "rows_per_file": 500_000, "partitions": 8}],
    full=[{"operation": OPERATIONS, "files": 600, "rows_per_file": 1_000_000, "partitions": 200}],
)


@pytest.fixture(autouse=True)
def libraries(case: TransformCase) -> None:
    if reason := case.unavailable():
        pytest.skip(reason)


# Ray says this about an operator of its own, on any small cluster.
@pytest.mark.filterwarnings("ignore:The maximum number of concurrent tasks for 'ListFiles'")
@pytest.mark.raytrain_suite(SUITE)
def test_transform_tables(
    throughput: Throughput, ray_cluster: Cluster, s3_store: S3Store, case: TransformCase
) -> None:
    # Its import brings pyarrow, which would slow every collection of this folder.
    from pytest_raytrain.workloads.table_jobs import answers

    job = case.prepare(s3_store)
    measured = throughput.job(job.run, count="input", setup=job.clear)
    assert measured.rows == job.input_rows * measured.rounds

    output = answers.summary_of(job.written())
    assert output == answers.summary_of(answers.expected(case))
    if case.operation == "sort":
        assert answers.is_sorted(job.written(), "cents")
    throughput.check("output", asdict(output))
