"""Upgrades, with wheels that the tests build, and real installs by pip and by uv."""

import os
import subprocess
import sys
import zipfile

import pytest
import uv
from environments import commit_all, environment, install
from test_replay import LAPTOP, SLOWED, TESTS, halved, save

from pytest_raytrain.sandbox.confinement import landlock_version

NAMES = ["alpha", "beta", "gamma", "delta"]
MINE = f"import {', '.join(NAMES)}\nSECONDS = {' * '.join(f'{name}.COST' for name in NAMES)}"


class Index:
    """A folder of wheels, which is the only index that pip and uv are told of."""

    def __init__(self, folder, python):
        self.folder, self.python = folder, python

    def wheel(self, name, version, cost=1, requires=(), more=None):
        info = f"{name}-{version}.dist-info"
        lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
        files = {
            f"{name}/__init__.py": f"COST = {cost}  # Version {version}.\n",
            f"{info}/METADATA": "\n".join([*lines, *(f"Requires-Dist: {r}" for r in requires)]),
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        } | (more or {})
        files[f"{info}/RECORD"] = "".join(f"{file},,\n" for file in [*files, f"{info}/RECORD"])
        path = self.folder / f"{name}-{version}-py3-none-any.whl"
        with zipfile.ZipFile(path, "w") as wheel:
            for file, text in files.items():
                entry = zipfile.ZipInfo(file)
                entry.external_attr = 0o100755 << 16
                wheel.writestr(entry, text)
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


def pin(repo, index, by="uv", options="", **versions):
    """Installs those versions, and pins them beside the first of each other package."""
    index.install(*(f"{name}=={version}" for name, version in versions.items()), by=by)
    lines = [f"{name}=={version}" for name, version in (dict.fromkeys(NAMES, 1) | versions).items()]
    repo.write("requirements.txt", "\n".join([options, *lines]))


def test_the_slower_of_several_pinned_upgrades_is_named_on_another_machine(repo, index):
    pin(repo, index, alpha=1)
    save(repo, SLOWED, MINE)
    pin(repo, index, **dict.fromkeys(NAMES, 2))
    environment_before = index.installed()
    done = repo.run(MACHINE=3)
    assert halved(done)
    upgrades = [f"{name} 1 → 2" for name in sorted(NAMES)]
    assert done.result["changed_inputs"] == ["requirements.txt", *upgrades]
    assert done.result["cause"].startswith("gamma 1 → 2; ")
    assert not any(name in done.result["cause"] for name in {*NAMES} - {"gamma"})
    assert "Installing gamma==1 for commit" in done.text
    assert index.installed() == environment_before


def test_unpinned_packages_fail_nothing_elsewhere_and_are_downloaded_only_on_request(repo, index):
    save(repo, SLOWED, MINE)
    index.install("gamma==2")
    done = repo.run()
    assert (done.result["method"], done.result["other_packages"]) == ("inputs", ["gamma 1 → 2"])
    assert "1 package differs from the baseline's" in done.text
    done = repo.run(LAPTOP, "--raytrain-affected")
    assert (halved(done), "  packages  gamma 1 → 2\n" in done.result["failure"]) == (True, True)
    assert repo.run("--raytrain-replay=always").result["against"]["slower_packages"] == [
        "gamma 1 → 2"
    ]
    repo.write("mine.py", f"{MINE}  # An edit.")
    done = repo.run()
    assert (done.result["verdict"], "Installing" in done.text) == ("ok", False)


def test_a_pin_comes_from_its_files_own_index_and_is_not_blamed_for_the_codes_drop(repo, index):
    (private := Index(index.folder / "private", repo.python)).folder.mkdir()
    (index.folder / "alpha-1-py3-none-any.whl").rename(private.folder / "alpha-1-py3-none-any.whl")
    pin(repo, index, options=f"--find-links {private.folder}", beta=1)
    save(repo, SLOWED, MINE)
    pin(repo, index, by="pip", alpha=2)
    repo.write("mine.py", f"{MINE} * 2")
    done = repo.run()
    assert (halved(done), done.result["against"]["slower_packages"]) == (True, [])
    assert done.result["changed_inputs"] == ["mine.py", "requirements.txt", "alpha 1 → 2"]
    assert done.result["against"]["uncompared_inputs"] == {}


def test_a_version_that_an_installer_replaces_is_never_ok(repo, index):
    pin(repo, index, gamma=1)
    save(repo, SLOWED, MINE)
    pin(repo, index, gamma=2)
    with (index.folder / "uv.toml").open("a") as settings:
        settings.write("\noverride-dependencies = ['gamma==2']")
    done = repo.run()
    assert (done.status, done.result["verdict"]) == (1, "inconclusive")
    assert "gamma, as the installer gave 2 for gamma==1" in done.result["failure"]


PROJECT = """
[project]
name = "mine"
version = "1"
requires-python = ">=3.11"
optional-dependencies = {{ a = ["gamma==0"], b = ["gamma=={version}"] }}
[tool.uv]
conflicts = [[{{ extra = "a" }}, {{ extra = "b" }}]]
sources.gamma = {{ index = "ours" }}
index = [{{ name = "ours", url = "{folder}", format = "flat", explicit = true }}]
"""


def test_uvs_lock_gives_the_private_package_and_not_its_namesake(repo, index, monkeypatch):
    monkeypatch.delenv("UV_CONFIG_FILE")
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("UV_FIND_LINKS", str(index.folder))
    (private := Index(index.folder / "private", repo.python)).folder.mkdir()
    for version, cost in ((0, 9), (1, 4), (2, 8)):
        private.wheel("gamma", version, cost)
    repo.write("test_it.py", TESTS + SLOWED)
    repo.write("mine.py", MINE)
    for version in (1, 2):
        repo.write("pyproject.toml", PROJECT.format(version=version, folder=private.folder))
        subprocess.run([uv.find_uv_bin(), "lock", "--quiet", f"--python={repo.python}"], check=True)
        commit_all(repo.path)
    (index.folder / "gamma-2-py3-none-any.whl").unlink()
    private.install("gamma==2")
    done = repo.run("--raytrain-against=HEAD~")
    assert (halved(done), done.result["against"]["slower_packages"]) == (True, ["gamma 1 → 2"])


def test_a_ref_gets_the_versions_that_it_pins_with_what_those_require(repo, index):
    wheel = index.wheel("gamma", 0, cost="__import__('helper').COST", requires=["helper"])
    index.wheel("helper", 1)
    repo.write("test_it.py", TESTS + SLOWED)
    repo.write("test_other.py", "def test_other(throughput, job): throughput(job)")
    repo.write("mine.py", MINE)
    repo.write("requirements.txt", "alpha==1\ngamma==0\ngone==0")
    commit_all(repo.path)
    repo.write("requirements.txt", "alpha==2\ngamma==2")
    index.install("alpha==2", "gamma==2")
    done = repo.run("--raytrain-against=HEAD")
    other, slowed = done.results
    assert (other["verdict"], slowed["change"]) == ("ok", pytest.approx(-0.5))
    assert slowed["cause"].startswith("gamma 0 → 2, helper 1 → none; ")
    assert "an upgrade was not compared" not in done.text
    wheel.unlink()
    done = repo.run("--raytrain-against=HEAD", "test_it.py")
    assert (done.status, done.result["verdict"]) == (1, "inconclusive")
    assert "today's gamma, as it could not be installed (" in done.result["failure"]
    assert len(done.result["failure"]) < 500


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
