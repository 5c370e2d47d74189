"""Which versions another side wants, and which of them made a test slower."""

import json
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from pytest_raytrain.compare.packages import halving
from pytest_raytrain.compare.packages.overlay import Downloader, OldPackage
from pytest_raytrain.compare.packages.pins import other_versions, read_pins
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
    "source = {{type = 'legacy', url = 'x'}}",
    "pylock.toml": "[[packages]]\nname = 'my-lib'\nversion = '{}'",
    "Pipfile.lock": '{{"default": {{"my-lib": {{"version": "=={}"}}}}}}',
}


def differing(name, theirs, ours, installed="2"):
    sides = (read_pins(name, text.encode()) for text in (theirs, ours))
    return other_versions(*sides, {"my-lib": installed}.get)


@pytest.mark.parametrize(("name", "text"), FILES.items(), ids=FILES)
def test_each_kind_of_file_gives_its_pins(name, text):
    assert differing(name, text.format(1, 1), text.format(2, 2)) == [("my-lib", "1", "2", False)]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_gives_the_same_pins(encoding):
    text = "my-lib==1\n" + HASHED.format(1)
    saved = text.replace("\n", "\r\n").encode(encoding)
    assert read_pins("requirements.txt", saved) == {"my-lib": {"==1"}}


@pytest.mark.parametrize(
    ("theirs", "ours", "installed", "before"),
    [
        ("my-lib<2", "my-lib", "2", ["<2"]),
        ("my-lib>=1", "my-lib>=2", "2", []),
        ("my-lib==1", "my-lib==1", "2", []),
        ("my-lib==1", "", None, ["1"]),
        ("my-lib==1", "my-lib==2", None, []),
        ("my-lib @ git+https://host/x@a", "my-lib==2", "2", ["local source"]),
    ],
)
def test_only_a_changed_pin_that_is_not_met_counts(theirs, ours, installed, before):
    assert [one.before for one in differing("requirements.txt", theirs, ours, installed)] == before


def test_what_cannot_be_read_or_is_not_this_environments_is_left_uncompared():
    assert differing("requirements.txt", "my-lib==1", "my-lib==3") is None
    assert read_pins("environment.yml", b"name: x") is None
    assert read_pins("uv.lock", b"<<<<<<< HEAD") is None
    assert read_pins("Pipfile.lock", json.dumps([]).encode()) is None


@pytest.mark.parametrize(
    ("name", "before"),
    [("--index-url=x", "1"), ("a @ file:///x#", "1"), ("a", "1 or 2"), ("a", "local 12ab")],
)
def test_nothing_but_a_version_of_a_name_reaches_an_installer(name, before, tmp_path):
    asked = []
    downloader = Downloader(Installed([]), {}, tmp_path, asked.append)
    overlay = downloader.overlay([PackageChange(name, before, "3")], complete=True)
    assert (list(overlay.unavailable), asked) == ([name], [])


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
