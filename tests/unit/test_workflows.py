"""The example workflows, as far as they can be tried without GitHub."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from environments import commit_all, git

FOLDER = Path(__file__).parents[2] / "examples/.github/workflows"
WORKFLOWS = {path.stem: yaml.safe_load(path.read_text()) for path in FOLDER.glob("*.yml")}
GATES = ["against-main", "stored-baselines"]


def steps(name):
    (job,) = WORKFLOWS[name]["jobs"].values()
    return job["steps"]


def test_they_pass_actionlint(require):
    require(shutil.which("actionlint"), "actionlint")
    assert len(WORKFLOWS) == 4
    subprocess.run(["actionlint", *FOLDER.glob("*.yml")], check=True)


@pytest.mark.parametrize("name", GATES)
def test_a_gate_needs_nothing_that_a_fork_lacks(name):
    assert WORKFLOWS[name]["permissions"] == {"contents": "read"}
    assert not re.search(r"\b(vars|secrets)\.", str(WORKFLOWS[name]))


@pytest.mark.parametrize("name", GATES)
def test_the_comment_follows_each_gate_and_runs_none_of_its_code(name):
    events = WORKFLOWS["comment"][True]  # YAML reads `on` so.
    assert WORKFLOWS[name]["name"] in events["workflow_run"]["workflows"]
    uploaded, (download, _, comment) = steps(name)[-1]["with"], steps("comment")
    assert uploaded["name"] == download["with"]["name"]
    assert Path(comment["with"]["path"]).name in uploaded["path"].split()
    assert "checkout" not in str(steps("comment"))


def test_each_run_on_main_joins_the_history(tmp_path):
    origin = tmp_path / "origin"
    origin.mkdir()
    (origin / "code.py").write_text("")
    commit_all(origin)
    (store,) = (step["run"] for step in steps("history") if step.get("name") == "Store")
    for run in ("1", "2"):
        runner = tmp_path / run
        git(tmp_path, "clone", "--depth=1", origin.as_uri(), runner / "checkout")
        (runner / "result.json").write_text(run)
        given = {"RUNNER_TEMP": str(runner), "GITHUB_RUN_ID": run, "GITHUB_RUN_ATTEMPT": "1"}
        command = ["bash", "-e", "-c", store]
        subprocess.run(command, cwd=runner / "checkout", env=os.environ | given, check=True)
    kept = git(origin, "ls-tree", "--name-only", "throughput-history")
    assert kept.split() == ["1-1.json", "2-1.json"]
