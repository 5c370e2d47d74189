"""Which versions another side wants, and which of them made a test slower."""

import json
from pathlib import Path

import pytest
from builders import write_files
from packaging.requirements import Requirement

from pytest_raytrain.compare.packages import halving
from pytest_raytrain.compare.packages.followed import compare_pins
from pytest_raytrain.compare.packages.overlay import OldPackage, by_name
from pytest_raytrain.compare.packages.pins import DEPENDENCY_FILES, read_pins
from pytest_raytrain.inputs.installed import Installed
from pytest_raytrain.model.findings import PackageChange

HASHED = "--index-url x\nMy_Lib=={} \\\n    --hash=sha256:0  # via a\nb==9; os_name == 'nt'\n-e ."
FILES = {
    "requirements.txt": HASHED,
    "requirements.lock": "my-lib[extra] == {}",
    "pyproject.toml": "[project]\ndependencies = ['my.lib=={}']",
    "uv.lock": "[[package]]\nname = 'my-lib'\nversion = '{}'\nsource = {{registry = 'x'}}\n"
    "[[package]]\nname = 'own'\nversion = '{}'\nsource = {{editable = '.'}}",
    "poetry.lock": "[[package]]\nname = 'my-lib'\nversion = '{}'\n"
    "files = [{{hash = 'sha256:0'}}]\nsource = {{type = 'legacy', url = 'x'}}",
    "pylock.toml": "[[packages]]\nname = 'my-lib'\nversion = '{}'\nindex = 'x'\n"
    "wheels = [{{hashes = {{sha256 = '0'}}}}]",
    "Pipfile.lock": '{{"_meta": {{"sources": [{{"name": "ours", "url": "x"}}]}}, "default": '
    '{{"my-lib": {{"version": "=={}", "index": "ours", "hashes": ["sha256:0"]}}}}}}',
}
INSTALLED = {"my-lib": "2", "torch": "2.0+cpu"}


def pins_of(name, content):
    return read_pins(name, lambda _: content)


def compared(theirs, ours, installed=INSTALLED, root="."):
    def read(texts):
        contents = {name: text.encode() for name, text in texts.items()}
        names = filter(DEPENDENCY_FILES.search, texts)
        return {name: read_pins(name, contents.__getitem__) for name in names}

    return compare_pins(read(theirs), read(ours), installed.get, root)


def versions(found):
    return {name: old.change.before for name, old in found.packages.items()}


@pytest.mark.parametrize(("name", "text"), FILES.items(), ids=FILES)
def test_each_kind_of_file_gives_its_pins(name, text):
    found = compared({name: text.format(1, 1)}, {name: text.format(2, 2)})
    assert [old.change for old in found.packages.values()] == [("my-lib", "1", "2", False)]


@pytest.mark.parametrize("name", ["poetry.lock", "pylock.toml", "Pipfile.lock"])
def test_a_locked_package_keeps_its_index_and_its_hashes(name):
    (pin,) = pins_of(name, FILES[name].format(1).encode()).pins["my-lib"]
    assert (pin.index_url, pin.line) == ("x", "my-lib==1 --hash=sha256:0")


def test_a_package_with_a_source_of_its_own_is_never_asked_of_the_usual_index():
    text = "[project]\ndependencies = ['a==1', 'b==1']\n[[tool.uv.index]]\nname = 'ours'\nurl = 'x'"
    text += "\n[tool.uv.sources]\na = {index = 'ours'}\nb = {git = 'y'}"
    (a,), (b,) = pins_of("pyproject.toml", text.encode()).pins.values()
    assert (a.index_url, b.line) == ("x", "")
    text = "[project]\ndependencies = ['a==1']\n[[tool.poetry.source]]\nname = 'ours'\nurl = 'x'"
    assert pins_of("pyproject.toml", text.encode()).pins["a"][0].line == ""


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_gives_the_same_pins(encoding):
    text = "a==1 \n" + HASHED.format(1)
    saved = text.replace("\n", "\r\n").encode(encoding)
    assert pins_of("requirements.txt", saved) == pins_of("requirements.txt", text.encode())


@pytest.mark.parametrize(
    ("theirs", "ours", "installed", "before"),
    [
        ("my-lib<2", "my-lib", "2", ["<2"]),
        ("my-lib>=1", "my-lib>=2", "2", []),
        ("my-lib==1", "my-lib==1", "2", []),
        ("my-lib==1", "", None, ["1"]),
        ("my-lib==1", "my-lib==2", None, []),
        ("my-lib @ git+https://host/x@a", "my-lib==2", "2", ["local source"]),
        (
            "-e git+https://h/x@a#egg=my_lib",
            "git+https://h/x@b#egg=my_lib",
            "local 1",
            ["local source"],
        ),
        ("https://h/my_lib-1-py3-none-any.whl", "my-lib==2", "2", ["local source"]),
        ("my-lib==1", "my-lib==2", "2+cpu", ["1+cpu"]),
        ("my-lib @ git+https://host/x@a", "my-lib @ git+https://host/x@a", "local 1", []),
        (
            "my-lib @ git+https://host/x@a",
            "my-lib @ git+https://host/x@b",
            "local 1",
            ["local source"],
        ),
    ],
)
def test_only_a_changed_pin_that_is_not_met_counts(theirs, ours, installed, before):
    found = compared(
        {"requirements.txt": theirs}, {"requirements.txt": ours}, {"my-lib": installed}
    )
    assert list(versions(found).values()) == before


OLD, NEW = "my-lib==1\n", "my-lib==2\n"
ROOT, EXAMPLE = "requirements.txt", "examples/requirements.txt"


@pytest.mark.parametrize(
    ("theirs", "ours", "is_pinned"),
    [
        ({EXAMPLE: OLD}, {}, False),
        ({"requirements-old.txt": OLD, ROOT: NEW}, {ROOT: NEW}, False),
        ({EXAMPLE: OLD, ROOT: NEW}, {EXAMPLE: NEW, ROOT: NEW}, False),
        ({EXAMPLE: OLD + "torch==1"}, {EXAMPLE: NEW + "torch==1"}, False),
        ({EXAMPLE: OLD + "sphinx"}, {EXAMPLE: NEW + "sphinx"}, False),
        ({ROOT: OLD + "torch==1"}, {ROOT: "torch==1"}, False),
        ({"ci/requirements.txt": OLD}, {"ci/requirements.txt": NEW}, True),
        ({ROOT: OLD + "torch==1"}, {ROOT: NEW + "torch==1"}, True),
        ({ROOT: "my-lib", "constraints.txt": OLD}, {ROOT: "my-lib", "constraints.txt": NEW}, True),
        ({ROOT: "-r a/b.txt", "a/b.txt": OLD}, {ROOT: "-r a/b.txt", "a/b.txt": NEW}, True),
        ({ROOT: OLD}, {"uv.lock": FILES["uv.lock"].format(2, 2)}, True),
    ],
    ids=[
        *("a-deleted-example", "a-deleted-file", "an-example-catches-up", "other-versions"),
        *(
            "other-packages",
            "a-line-of-an-unused-file",
            "a-file-in-a-folder",
            "a-torch-of-ones-own",
        ),
        *("constraints", "an-included-file", "another-tool"),
    ],
)
def test_pins_are_those_of_the_files_that_this_environment_follows(theirs, ours, is_pinned):
    assert versions(compared(theirs, ours)) == ({"my-lib": "1"} if is_pinned else {})


def test_of_a_locks_builds_the_one_from_todays_index_is_taken():
    def lock(version):
        entry = "[[package]]\nname = 'torch'\nversion = '{0}+{1}'\nsource = {{registry = '{1}'}}\n"
        return {"uv.lock": "".join(entry.format(version, build) for build in ("cu126", "cpu"))}

    assert versions(compared(lock("1.0"), lock("2.0"))) == {"torch": "1.0+cpu"}


def test_a_conda_pin_belongs_to_the_change_and_no_index_is_asked_for_it():
    text = "dependencies:\n  - python=3.11\n  - conda-forge::my-lib={}  # A comment.\n"
    found = compared({"environment.yml": text.format(1)}, {"environment.yml": text.format(2)})
    assert (versions(found), found.packages["my-lib"].pin.line) == ({"my-lib": "1.*"}, "")


def test_what_cannot_be_read_or_is_not_this_environments_is_left_uncompared():
    found = compared({ROOT: OLD}, {ROOT: "my-lib==3"})
    assert (found.packages, found.unfollowed) == ({}, [ROOT])
    found = compared({EXAMPLE: OLD + "torch==1"}, {EXAMPLE: NEW + "torch==1"})
    assert (found.packages, found.unfollowed) == ({}, [EXAMPLE])
    assert pins_of("setup.cfg", b"[options]") is None
    assert pins_of("uv.lock", b"<<<<<<< HEAD") is None
    assert pins_of("Pipfile.lock", json.dumps([]).encode()) is None


@pytest.mark.parametrize(
    ("name", "before"),
    [("--index-url=x", "1"), ("a @ file:///x#", "1"), ("a", "1 or 2"), ("a", "local 12ab")],
)
def test_nothing_but_a_version_of_a_name_reaches_an_installer(name, before):
    pin = by_name(PackageChange(name, before, "3")).pin
    assert pin is None or pin.line == ""
    assert by_name(PackageChange("a", "1", "3")).pin.line == "a==1"


def test_neither_a_conda_package_nor_a_vendored_one_is_taken_for_a_local_install(
    tmp_path, monkeypatch
):
    files = {
        "a-1.dist-info/METADATA": b"Name: a\nVersion: 1\n",
        "a-1.dist-info/INSTALLER": b"conda",
        "a-1.dist-info/direct_url.json": b'{"url": "file:///build/a", "dir_info": {}}',
        "a/vendored/b-1.dist-info/METADATA": b"Name: b\nVersion: 1\n",
    }
    site = write_files(tmp_path / "site-packages", files)
    monkeypatch.setattr("sys.path", [str(site / "a/vendored"), str(site)])
    assert Installed().versions == {"a": "1"}


def test_packages_stay_together_only_where_a_mixed_pair_does_not_fit():
    def old(name, *requires, now="2"):
        return OldPackage(PackageChange(name, "1", now), Path(), list(map(Requirement, requires)))

    packages = [old("a", "b<2"), old("b"), old("c", "d>=1"), old("d"), old("e"), old("f")]
    packages += [old("g", "gone"), old("gone", now=None)]
    today = {"e": [Requirement("f>=2")], "c": [Requirement("d")]}
    by_name = {package.change.name: package for package in packages}
    found = halving.groups(by_name, lambda name: today.get(name, ()))
    assert list(map(sorted, found)) == [["a", "b"], ["c"], ["d"], ["e", "f"], ["g", "gone"]]


@pytest.mark.parametrize("slow", "abcde")
def test_halving_names_only_a_package_that_was_measured(slow):
    causes, steps = {"one": {slow}, "other": {"a"}, "both": {"a", "e"}}, []

    def explains(groups, tests):
        steps.extend(tests)
        return {test for test in tests if causes[test] <= set().union(*groups)}

    suspects = [frozenset(name) for name in "abcde"]
    found = halving.culprits(suspects, set(causes), explains, confirmed=True)
    assert found == {"one": {slow}, "other": {"a"}}
    assert steps.count("one") <= 4
