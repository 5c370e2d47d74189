"""Files of format 2 keep opening. They are real runs of each kind of work, and are never edited."""

import json
import shutil
from pathlib import Path

import pytest
from builders import result_of
from test_format1 import leaves

from pytest_raytrain.report import formats, html
from pytest_raytrain.results import baseline_file, result_file
from pytest_raytrain.results.baselines import Baselines

FORMAT2 = Path(__file__).parent.with_name("format2")
FOLDER = FORMAT2 / "baselines"
PATHS = sorted(FOLDER.glob("*/*/*.json"))


def test_there_is_one_of_every_kind():
    kinds = {baseline_file.read(path).measurement.kind for path in PATHS}
    assert kinds == {"call", "pass", "stream", "job", "benchmark", "fit", "fit under faults"}


@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)
def test_a_baseline_opens_whole_from_its_own_path_and_can_be_extended(path, tmp_path):
    baseline, stored = baseline_file.read(path), json.loads(path.read_text())
    assert stored.pop("format") == 2
    assert leaves(baseline.model_dump(mode="json")).items() >= leaves(stored).items()
    before = baseline.measurement
    assert Baselines(FOLDER).load(baseline.key) == before
    again = result_of(before, before)
    assert again.verdict in ("ok", "inconclusive")
    copy = Baselines(shutil.copytree(FOLDER, tmp_path / "baselines"))
    assert copy.save(baseline.key, before, extend=True).runs[: len(before.runs)] == before.runs


def test_a_result_file_with_profiles_keeps_every_field():
    path = FORMAT2 / "results.json"
    results = list(result_file.read(path).results())
    again = json.loads(formats.JSON.render(results, True))
    assert leaves(again).items() >= leaves(json.loads(path.read_text())).items()
    assert 'title="src/sensors/pipeline.py summarise: ' in html.render(results, True)
