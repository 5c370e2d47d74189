"""Upgrades, with wheels that the tests build, and real installs by pip and by uv."""

import os
import subprocess
import sys
import zipfile

import pytest
import uv
from environments import commit_all, environment, install
from test_replay import LAPTOP, SLOWED, TESTS, halved, save

from pytest_raytrain.process.confinement import landlock_version

NAMES = ["alpha", "beta", "gamma", "delta"]
MINE = f"import {', '.join(NAMES)}\nSECONDS = {' * '.join(f'{name}.COST' for name in NAMES)}"


class Index:
    """A folder of wheels, which is the only index that pip and uv are told of."""

    def __init__(self, folder, python):
        self.folder, self.python = folder, python

    def wheel(self, name, version, cost=1, requires=()):
        info = f"{name}-{version}.dist-info"
        lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
        files = {
            f"{name}/__init__.py": f"COST = {cost}  # Version {version}.\n",
            f"{info}/METADATA": "\n".join([*lines, *(f"Requires-Dist: {r}" for r in requires)]),
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        }
        files[f"{info}/RECORD"] = "".join(f"{file},,\n" for file in [*files, f"{info}/RECORD"])
        path = self.folder / f"{name}-{version}-py3-none-any.whl"
        with zipfile.ZipFile(path, "w") as wheel:
            for file, text in files.items():
                wheel.writestr(file, text)
        return path

    def install(self, *requirements, by="uv"):
        command = [uv.find_uv_bin(), "pip", "install", f"--python={self.python}"]
        if by == "pip":
            command = [self.python, "-m", "pip", "install"]
        options = ["--quiet", "--no-deps", "--no-index", f"--find-links={self.folder}"]
        subprocess.run([*command, *options, *requirements], check=True)

    def installed(self):
        return sorted(path.name for path in self.python.parents[1].glob("lib/*/*/*.dist-info"))


@pytest.fixture
def index(repo, outside, monkeypatch, require):
    require(landlock_version(), "Landlock")
    repo.python = environment(outside / "venv")
    (outside / "uv.toml").write_text(f"no-index = true\nfind-links = ['{outside}']")
    monkeypatch.setenv("UV_CONFIG_FILE", str(outside / "uv.toml"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(outside))
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")  # noqa: PTH120
    index = Index(outside, repo.python)
    for name in [*NAMES, "unused"]:
        index.wheel(name, 1)
        index.wheel(name, 2, cost=2 if name == "gamma" else 1)
    index.install(*(f"{name}==1" for name in [*NAMES, "unused"]))
    return index


def test_the_slower_of_several_upgrades_is_named_on_another_machine(repo, index):
    save(repo, SLOWED, MINE)
    index.install("unused==2")
    assert repo.run().result["method"] == "inputs"
    index.install(*(f"{name}==2" for name in NAMES))
    environment_before = index.installed()
    done = repo.run(MACHINE=3)
    assert halved(done)
    assert done.result["changed_inputs"] == [f"{name} 1 → 2" for name in sorted(NAMES)]
    assert done.result["cause"].startswith("gamma 1 → 2; ")
    assert not any(name in done.result["cause"] for name in {*NAMES} - {"gamma"})
    assert "Downloading gamma==1 for commit" in done.text
    assert index.installed() == environment_before


def test_an_upgrade_is_not_blamed_for_the_codes_drop_and_is_downloaded_once(repo, index):
    save(repo, SLOWED, MINE)
    index.install("alpha==2", by="pip")
    done = repo.run()
    assert (done.result["verdict"], "Downloading alpha==1" in done.text) == ("ok", True)
    (index.folder / "alpha-1-py3-none-any.whl").unlink()
    repo.write("mine.py", f"{MINE} * 2")
    done = repo.run()
    assert (halved(done), done.result["against"]["slower_packages"]) == (True, [])
    assert done.result["changed_inputs"] == ["mine.py", "alpha 1 → 2"]


def test_a_version_that_cannot_be_had_is_never_ok(repo, index):
    save(repo, SLOWED, MINE)
    index.install("gamma==2")
    (index.folder / "gamma-1-py3-none-any.whl").unlink()
    repo.write("mine.py", f"{MINE}  # An edit.")
    done = repo.run()
    assert (done.status, done.result["verdict"]) == (1, "inconclusive")
    assert "no wheel of gamma==1 could be installed" in done.result["failure"]
    assert halved(repo.run(LAPTOP))


def test_no_index_is_asked_for_what_was_installed_from_a_path(repo, index):
    install(repo.python, index.folder / "gamma-1-py3-none-any.whl")
    save(repo, SLOWED, MINE)
    index.install("gamma==2")
    done = repo.run()
    assert (done.status, "Downloading" in done.text) == (1, False)
    assert "gamma, as it was installed from a URL or a path" in done.result["failure"]


def test_a_ref_gets_the_versions_that_it_pins_with_what_those_require(repo, index):
    wheel = index.wheel("gamma", 0, cost="__import__('helper').COST", requires=["helper"])
    index.wheel("helper", 1)
    repo.write("test_it.py", TESTS + SLOWED)
    repo.write("test_other.py", "def test_other(throughput, job): throughput(job)")
    repo.write("mine.py", MINE)
    repo.write("requirements.txt", "alpha==1\ngamma==0\nunused==0")
    commit_all(repo.path)
    repo.write("requirements.txt", "alpha==2\ngamma==2\nunused==1")
    index.install("alpha==2", "gamma==2")
    done = repo.run("--raytrain-against=HEAD")
    other, slowed = done.results
    assert (other["method"], slowed["change"]) == ("inputs", pytest.approx(-0.5))
    assert slowed["cause"].startswith("gamma 0 → 2, helper 1 → none; ")
    assert "an upgrade was not compared" not in done.text
    wheel.unlink()
    done = repo.run("--raytrain-against=HEAD", "test_it.py", XDG_CACHE_HOME=index.folder / "cache")
    assert (done.status, done.result["verdict"]) == (1, "inconclusive")
    assert "Both sides ran with today's gamma" in done.result["failure"]


def test_an_ordinary_install_of_the_project_stands_for_its_files(repo, index):
    repo.write("src/mine/__init__.py", "SECONDS = 1")
    repo.write("pyproject.toml", '[project]\nname = "mine"\nversion = "1"')
    repo.write("test_it.py", TESTS + SLOWED)
    commit_all(repo.path)
    install(repo.python, repo.path)
    assert repo.run("--raytrain-save", LAPTOP).status == 0
    repo.write("src/mine/__init__.py", "SECONDS = 2")
    install(repo.python, repo.path)
    done = repo.run()
    assert (halved(done), done.result["changed_inputs"]) == (True, ["src/mine/__init__.py"])
