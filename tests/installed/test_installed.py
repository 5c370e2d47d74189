"""The package as others get it: from a wheel or a git URL, in a repo that is not ours."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from builders import write_files
from environments import commit_all, environment, git, install

ROOT = Path(__file__).parents[2]
WHERE = """
import pytest_raytrain, sys

def test_where(throughput):
    assert pytest_raytrain.__file__.startswith(sys.prefix)
    throughput(lambda: 1)
"""


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """The working tree, committed."""
    folder = tmp_path_factory.mktemp("checkout")
    for name in git(ROOT, "ls-files", "--cached", "--others", "--exclude-standard").splitlines():
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    commit_all(folder)
    return folder


@pytest.fixture
def downstream(project, tmp_path):
    for name in ("conftest.py", "pytest.ini"):
        (project.path / name).unlink()
    project.python = environment(tmp_path / "venv", with_plugin=False)
    return project


@pytest.fixture(scope="module")
def wheel(checkout, tmp_path_factory):
    """Through an sdist, as an index would serve it."""
    folder = tmp_path_factory.mktemp("dist")
    build = [sys.executable, "-m", "build", "--no-isolation", "-o", folder, checkout]
    subprocess.run(build, check=True, capture_output=True)
    return next(folder.glob("*.whl"))


RECIPES = ROOT / "docs/how-to/frameworks.md"
OF_THE_EXAMPLE_PROJECT = ROOT / "examples/tests/test_script.py"


@pytest.mark.parametrize(
    ("paths", "least"),
    [([RECIPES], 3), (sorted({ROOT / "README.md", *ROOT.glob("docs/**/*.md")} - {RECIPES}), 10)],
    ids=["recipes", "others"],
)
def test_the_manuals_examples_run(downstream, wheel, paths, least):
    install(downstream.python, wheel)
    pages = "".join(path.read_text() for path in paths)
    examples = re.findall(r"```python\n(.*?)```", pages, re.DOTALL)
    # The last test of this file runs that one, in the project that has its script.
    examples = [text for text in examples if text != OF_THE_EXAMPLE_PROJECT.read_text()]
    for number, example in enumerate(examples):
        downstream.write(f"test_example_{number}.py", example)
    few_images = ["--raytrain-set=images=8"] if "image_corpus" in "".join(examples) else []
    done = downstream.run("--benchmark-disable", *few_images)
    assert done.status == 0
    assert int(re.search(r"(\d+) passed", done.text)[1]) >= len(examples) >= least


def test_the_wheel_runs_the_bundled_suite_with_the_users_baselines(downstream, wheel):
    install(downstream.python, wheel)
    names = zipfile.ZipFile(wheel).namelist()
    assert "pytest_raytrain/py.typed" in names
    assert all(name.startswith("pytest_raytrain") for name in names)
    suite = [
        "--pyargs",
        "pytest_raytrain.perf_tests",
        "-k",
        "test_ingest and s3_tuned and random_crop",
    ]
    suite += ["--raytrain-set=images=8", "--raytrain-set=batches=1"]
    suite += ["--raytrain-set=measure=pass"]
    done = downstream.run(*suite, "--raytrain-save", "--raytrain-html=page.html")
    assert (done.status, len(downstream.baselines())) == (0, 1)
    assert done.result["test"].startswith("perf_tests/test_image_ingest.py::test_ingest[s3_tuned")
    assert "<svg" in (downstream.path / "page.html").read_text()


def test_the_headline_passes_from_a_git_url_on_another_machine_with_other_packages(
    downstream, checkout, tmp_path
):
    install(downstream.python, f"git+{checkout.as_uri()}")
    # A later release of a package that the baselines list comes before the one that we borrow.
    files = {"certifi-9999.dist-info/METADATA": b"Name: certifi\nVersion: 9999\n"}
    write_files(next(tmp_path.glob("venv/lib/*/site-packages")), files)
    command = [downstream.python, "-P", "-m", "pytest", "perf_tests", "--mock-gpu"]
    command += ["-k", "s3_parquet and center_crop", "--raytrain-machine=another"]
    env = os.environ | {"PIP_NO_INDEX": "1"}
    subprocess.run(
        [*command, f"--raytrain-json={tmp_path}/result.json"], cwd=checkout, env=env, check=True
    )
    (result,) = json.loads((tmp_path / "result.json").read_text())["results"]
    assert (result["verdict"], result["method"], result["changed_inputs"]) == ("ok", "inputs", [])
    assert any(re.fullmatch(r"certifi \S+ → 9999", text) for text in result["other_packages"])


def test_the_example_runs_on_an_install_from_a_git_url(downstream, checkout):
    shutil.copytree(checkout / "examples", downstream.path, dirs_exist_ok=True)
    downstream.write("tests/test_where.py", WHERE)
    install(downstream.python, f"git+{checkout.as_uri()}", "--editable", downstream.path)
    done = downstream.run("--benchmark-disable")
    assert (done.status, " 5 passed" in done.text) == (0, True)
