"""The transform suite, and whether its check tells a wrong output from a right one."""

from importlib.util import find_spec

import pyarrow as pa
import pytest

from perf_tests import test_transform
from pytest_raytrain import RaytrainError
from pytest_raytrain.measure.jobs import time_job
from pytest_raytrain.workloads.table_jobs import case
from pytest_raytrain.workloads.table_jobs.answers import expected, is_sorted, summary_of
from pytest_raytrain.workloads.table_jobs.case import TransformCase


@pytest.mark.filterwarnings("ignore:The maximum number of concurrent tasks for 'ListFiles'")
@pytest.mark.parametrize("operation", test_transform.OPERATIONS)
def test_each_job_writes_the_answer_once_and_is_rated_by_its_input(
    ray_cluster, s3_store, require, operation
):
    require(operation != "join" or find_spec("polars"), "polars")
    small = TransformCase(operation=operation, files=2, rows_per_file=3000)
    job = small.prepare(s3_store)
    assert time_job(job.run, "input").rows == job.input_rows == 6000 + 600 * (operation == "join")
    output = summary_of(job.written())
    assert output == summary_of(expected(small))
    assert output.rows > 500
    assert operation != "sort" or is_sorted(job.written(), "cents")
    job.clear()
    assert list(job.written()) == []


def test_a_summary_ignores_the_layout_and_notices_any_other_change():
    def summary(*parts):
        return summary_of(map(pa.table, parts))

    right = summary({"a": [1, 2, 3], "b": [4, 5, 6]})
    assert summary({"b": [6], "a": [3]}, {"a": [2, 1], "b": [5, 4]}) == right
    for wrong in (
        {"a": [1, 2, 3], "b": [4, 5, 7]},
        {"a": [1, 2, 3], "b": [5, 4, 6]},
        {"a": [4, 5, 6], "b": [1, 2, 3]},
        {"a": [1, 2, 3], "c": [4, 5, 6]},
        {"a": [1, 2, 3, 3], "b": [4, 5, 6, 6]},
    ):
        assert summary(wrong) != right


@pytest.mark.parametrize(
    ("parts", "answer"),
    [([[3, 4], [], [1, 3]], True), ([[1, 2], [4, 3]], False), ([[1, 3], [2, 4]], False)],
)
def test_sorted_parts_ascend_and_do_not_overlap(parts, answer):
    assert is_sorted((pa.table({"a": part}) for part in parts), "a") == answer


@pytest.mark.parametrize("scale", ["small", "standard", "full"])
def test_every_case_has_an_id_of_its_own(scale):
    assert len(set(map(str, test_transform.SUITE.cases(scale, {})))) == 3
    ids = list(map(str, test_transform.SUITE.cases(scale, {"partitions": "3,5"})))
    assert len(set(ids)) == len(ids) == 5


def test_a_table_without_customers_is_refused():
    with pytest.raises(RaytrainError, match="rows_per_file must be 100 or more, not 5"):
        TransformCase(rows_per_file=5)


def test_only_the_join_needs_polars(monkeypatch):
    monkeypatch.setattr(case, "find_spec", lambda _: None)
    reasons = [each.unavailable() for each in test_transform.SUITE.cases("small", {})]
    assert reasons == [None, "Ray Data's join needs polars: pip install polars", None]
