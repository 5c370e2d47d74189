"""The action's steps, each with the PATH that a runner gives it. All wheels are the test's own."""

import json
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest
import uv
from environments import commit_all, environment, git
from test_github import ROOT, STEPS, TEST
from test_packages import Index

PROJECT = """
[project]
name = "shop"
version = "1"
requires-python = ">=3.11"
dependencies = ["gamma", "pytest-raytrain @ git+{plugin}"]
[tool.uv]
package = false
"""


@pytest.fixture
def action(tmp_path):
    """This plugin without its dependencies, which the job's Python borrows from ours."""
    folder = tmp_path / "the action"
    for name in ("pytest_raytrain", "perf_tests"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "README.md", folder)
    settings = (ROOT / "pyproject.toml").read_text()
    pattern = r"(?s)\ndependencies = \[.*?(?=\[project\.scripts\])"
    (folder / "pyproject.toml").write_text(re.sub(pattern, "\n", settings))
    commit_all(folder)
    return folder


class Job:
    def __init__(self, folder, action, python):
        self.index = Index(folder / "index", python)
        self.index.folder.mkdir()
        self._path, self._added = [str(python.parent), "/usr/bin", "/bin"], folder / "path"
        self._added.touch()
        self.env = {
            "HOME": folder,
            "RUNNER_TEMP": folder,
            "GITHUB_ACTION_PATH": action,
            "GITHUB_PATH": self._added,
            **dict.fromkeys(["PIP_FIND_LINKS", "UV_FIND_LINKS"], self.index.folder),
            **dict.fromkeys(["PIP_NO_INDEX", "UV_OFFLINE", "UV_NO_BUILD_ISOLATION"], "1"),
            **dict.fromkeys(["INSTALL", "LOCK_ARGS", "HISTORY"], ""),
        }
        # The step installs uv with pip, and this wheel hands over to the one that we have.
        script = f'#!/bin/sh\nexec {uv.find_uv_bin()} "$@"\n'
        self.index.wheel("uv", "99", more={"uv-99.data/scripts/uv": script})

    def run(self, command, **variables):
        path = ":".join([*reversed(self._added.read_text().splitlines()), *self._path])
        env = {name: str(value) for name, value in (self.env | variables | {"PATH": path}).items()}
        done = subprocess.run(
            ["bash", "-eo", "pipefail", "-c", command], env=env, text=True, stdout=subprocess.PIPE
        )
        print(done.stdout)
        return done.returncode, done.stdout

    def step(self, name, **variables):
        return self.run(STEPS[name]["run"], **variables)


def test_a_lock_that_moves_to_a_slower_version_fails_in_a_project_that_lists_the_plugin(
    repo, action, tmp_path
):
    python = environment(tmp_path / "venv", with_plugin=False)
    job = Job(tmp_path, action, python)
    for version, cost in ((1, 1), (2, 2), (3, 1)):
        job.index.wheel("gamma", version, cost)
    repo.write("test_it.py", TEST)
    repo.write("mine.py", "from gamma import COST as SECONDS")
    repo.write("pyproject.toml", PROJECT.format(plugin=action.as_uri()))
    for version in (1, 2):
        assert job.run(f"{uv.find_uv_bin()} lock --upgrade-package gamma=={version}")[0] == 0
        commit_all(repo.path)
    (tmp_path / "event").write_text(json.dumps({"pull_request": {}}))
    job.env |= {"GITHUB_EVENT_NAME": "pull_request", "GITHUB_EVENT_PATH": tmp_path / "event"}
    job.env |= {"GITHUB_SHA": git(repo.path, "rev-parse", "HEAD"), "NAME": "throughput"}
    assert job.step("Install")[0] == 0
    assert job.step("Install", INSTALL="'gamma >= 1'")[0] == 0
    status, text = job.step("Gate", COMPARE="base", COUNTS="false", ARGS="--raytrain-profile=never")
    assert (status, "Throughput fell 50%" in text, "cause     gamma 1 → 2" in text) == (
        1,
        True,
        True,
    )


def test_a_python_that_the_system_manages_gets_an_environment(repo, action, tmp_path):
    python = Path("/usr/bin/python3")
    if not list(Path("/usr/lib").glob("python3.1[1-9]/EXTERNALLY-MANAGED")):
        pytest.skip("needs a Python that the system manages, such as Debian's")
    job = Job(tmp_path, action, python)
    for version in (1, 2):
        job.index.wheel("gamma", version)
    repo.write("requirements.txt", "gamma\npytest-raytrain @ git+file:///nowhere")
    repo.write("constraints.txt", "gamma==1")
    # Only pip and the build's own tools are borrowed, since no index is in reach.
    assert job.step("Install", PYTHONPATH=sysconfig.get_path("purelib"))[0] == 0
    status, text = job.run("python3 -P -c 'import gamma, pytest_raytrain; print(gamma.__file__)'")
    assert (status, text.startswith(str(tmp_path))) == (0, True)
    assert "Version 1." in Path(text.strip()).read_text()
