"""Files of format 1 keep opening. They are real runs of examples/, and are never edited."""

import json
import shutil

import pytest
from builders import FORMAT1, format1_result, result_of

from pytest_raytrain.model.measurement import FIT
from pytest_raytrain.report import formats
from pytest_raytrain.results import baseline_file, result_file
from pytest_raytrain.results.baselines import Baselines

FOLDER = FORMAT1 / "baselines"


def leaves(value, path=()):
    if not isinstance(value, dict | list):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {at: leaf for key, item in items for at, leaf in leaves(item, (*path, key)).items()}


def baseline_path(name):
    (path,) = FOLDER.glob(f"*/*/test_{name}-*.json")
    return path


@pytest.mark.parametrize("name", ["ingest", "training", "recovery"])
def test_a_baseline_opens_whole_from_its_own_path(name):
    path = baseline_path(name)
    baseline = baseline_file.read(path)
    stored = json.loads(path.read_text())
    del stored["format"]
    assert leaves(baseline.model_dump(mode="json")).items() >= leaves(stored).items()
    assert Baselines(FOLDER).load(baseline.key) == baseline.measurement


def test_the_result_file_keeps_every_field():
    stored = json.loads((FORMAT1 / "results.json").read_text())
    results = list(result_file.read(FORMAT1 / "results.json").results())
    again = json.loads(formats.JSON.render(results, True))
    assert leaves(again).items() >= leaves(stored).items()


def test_a_run_finds_the_baseline_is_gated_by_it_and_extends_it(project):
    shutil.copytree(FOLDER, project.path / "baselines")
    project.write(
        "tests/test_speed.py", "def test_ingest(throughput, ray_cluster, job): throughput(job)"
    )
    machine = "--raytrain-machine=amd-epyc-25-1-2c-24gib"
    slower = project.run(machine, ROWS=32_000, SECONDS_A_ROUND=5).result
    if "object_store" in slower["setting"]:
        pytest.skip("a small /dev/shm is another setting")
    assert (slower["verdict"], round(slower["baseline"]["rows_per_s"])) == ("regressed", 9950)
    assert slower.keys() >= format1_result("ingest").keys()

    assert all(b'"format": 1' in text for text in project.baselines().values())

    project.run(machine, "--raytrain-extend", ROWS=32_000, SECONDS_A_ROUND=3.2)
    before = baseline_file.read(baseline_path("ingest"))
    first, _ = Baselines(project.path / "baselines").load(before.key).runs
    assert [first] == before.measurement.runs


def test_a_stored_result_is_judged_again_against_its_stored_baseline():
    """The probes moved between its two fits, which must not excuse them."""
    stored = result_file.validated(format1_result("training"), FORMAT1)
    before = baseline_file.read(baseline_path("training")).measurement
    result = result_of(before, stored.observed.measurement.but(kind=FIT), blank=stored)
    assert result.verdict == "regressed"
    assert "  baseline  4,356 rows/s" in result.failure
