"""What a baseline is keyed on. A value that changes here is a user's baseline lost."""

import pytest

from pytest_raytrain.plugin.gating.keys import machine_name, store_name

SUITE = """
import dataclasses, pytest
from pytest_raytrain import Suite

@dataclasses.dataclass(frozen=True)
class Case:
    rows: int = 1
    data: str = ""

    def __str__(self):
        return str(self.rows)

@pytest.mark.raytrain_suite(Suite(Case, small=[{"rows": [1, 2]}]))
def test_it(throughput, job, case):
    throughput(job)
"""


def test_a_case_is_keyed_on_its_own_values_however_they_were_given(project):
    def sets(override):
        results = project.run("--benchmark-disable", f"--raytrain-set={override}").results
        return [result["setting"].get("set") for result in results]

    project.write("test_it.py", SUITE)
    assert sets("rows=4,2,3") == ["rows=4", None, "rows=3"]
    spellings = sets("data=tables,./tables/,/ci/job-17/tables,db.internal")
    assert spellings == (["data=d6a3a8"] * 3 + ["data=c37f9e"]) * 2


@pytest.mark.parametrize(
    ("choice", "name"),
    [
        ("minio", "minio"),
        ("aws", "aws"),
        ("http://localhost:9000", "url-local"),
        ("http://[::1]:9001", "url-local"),
        ("https://S3.example.invalid:9000", "url-b02d4d"),
    ],
)
def test_a_store_is_named_without_its_address(choice, name):
    assert store_name(choice) == name


def test_a_machine_class_is_named_after_its_hardware():
    facts = {"cpu": "Intel Xeon Platinum 8259CL", "cores": "48", "memory": "192GiB"}
    assert machine_name(facts | {"gpu": "4x Tesla T4"}) == (
        "intel-xeon-platinum-8259cl-48c-192gib-4x-tesla-t4"
    )
    assert machine_name(facts | {"nodes": "2"}) == "intel-xeon-platinum-8259cl-48c-192gib-68d18b"
