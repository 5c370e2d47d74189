"""Which files this environment follows, and so which packages belong to a change."""

import functools
import posixpath
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from packaging.specifiers import SpecifierSet

from pytest_raytrain.compare.packages.pins import DEPENDENCY_FILES, Pin, PinFile, read_pins
from pytest_raytrain.compare.trees.repository import Repository
from pytest_raytrain.inputs.counting import Entries, Entry
from pytest_raytrain.inputs.installed import LOCAL, Installed
from pytest_raytrain.inputs.project import Project
from pytest_raytrain.model.findings import PackageChange

TOOLS = {"pytest-raytrain", "pytest", "pytest-benchmark", "pytest-xdist", "pip", "uv"}
"""These are no part of the work, and both sides of a comparison must have the same."""
VersionOf = Callable[[str], str | None]


class OldPin(NamedTuple):
    change: PackageChange
    pin: Pin | None
    """This is None where the file has several versions, and nothing tells which one was used."""
    file: str = ""
    """The name of the pin's file, from the top of the other side's tree."""


@dataclass
class PinChanges:
    packages: dict[str, OldPin] = field(default_factory=dict)
    """The packages that the other side pins to another version than is installed."""
    old_files: dict[str, PinFile] = field(default_factory=dict)
    """The other side's versions of the files that this environment follows."""
    unfollowed: list[str] = field(default_factory=list)
    """The files that list other dependencies there, which it does not get."""


def pin_changes(project: Project, theirs: Entries, installed: Installed) -> PinChanges:
    ours = project.entries
    old = _dependency_files(project, frozenset(theirs.items()))
    today = _dependency_files(project, frozenset(ours.items()))
    old_pins, pins = ({name: file for name, file in side.items() if file} for side in (old, today))
    changes = compare_pins(old_pins, pins, installed.versions.get, project.rules.root)
    unread = [name for name, file in today.items() if not file and theirs.get(name) != ours[name]]
    changes.unfollowed = sorted([*changes.unfollowed, *unread])
    return changes


# Parsing a large lock is slow, and the tests of a run mostly ask for the same few trees.
@functools.lru_cache(maxsize=8)
def _dependency_files(
    project: Project, tree: frozenset[tuple[str, Entry]]
) -> Mapping[str, PinFile | None]:
    """Returns those of the tree that count. None stands for a file whose pins cannot be read."""
    entries = dict(tree)

    def read(name: str) -> bytes:
        if entries[name] != project.entries.get(name):
            return Repository(project.top).content(name, entries[name].blob) or b""
        if not (project.top / name).is_file():  # A checkout may be sparse.
            raise LookupError(name)
        return (project.top / name).read_bytes()

    names = sorted(filter(DEPENDENCY_FILES.search, entries))
    counted = (name for name in names if project.rules.always_counts(name, entries[name]))
    return {name: read_pins(name, read) for name in counted}


def may_list_packages(name: str) -> bool:
    """A requirements file may include a text file of any name."""
    return name.endswith((".txt", ".in")) or bool(DEPENDENCY_FILES.search(name))


def compare_pins(
    theirs: Mapping[str, PinFile], ours: Mapping[str, PinFile], installed: VersionOf, root: str
) -> PinChanges:
    """The files' names, and the project's folder `root`, are from the top of the repository."""

    def is_the_projects(name: str) -> bool:
        """Such a file lies in the project's folder or above, or in `requirements` there."""
        folder = posixpath.dirname(name).removesuffix("requirements").removesuffix("/")
        return not folder or f"{root}/".startswith(f"{folder}/")

    def precedence(name: str) -> tuple[bool, bool, int]:
        return not is_the_projects(name), not ours[name].is_lock, -len(ours[name].pins)

    followed = [
        name
        for name in sorted(ours, key=precedence)
        if _follows(ours[name], installed, is_the_projects=is_the_projects(name))
    ]
    today = {name: ours[name] for name in followed}
    old_names = [name for name in followed if name in theirs]
    if len(old_names) < len(followed):  # A new file may have taken the place of one that is gone.
        old_names += filter(is_the_projects, sorted(theirs.keys() - ours.keys()))
    changes = PinChanges(old_files={name: theirs[name] for name in old_names})
    packages = {package for file in changes.old_files.values() for package in file.pins}
    for package in sorted(packages - TOOLS):
        if old := _old_pin(package, installed(package), changes.old_files, today):
            changes.packages[package] = old
    changes.unfollowed = [
        name
        for name in sorted(ours.keys() & theirs.keys())
        if _upgraded(theirs[name], ours[name], installed) - changes.packages.keys()
    ]
    return changes


def _follows(file: PinFile, installed: VersionOf, *, is_the_projects: bool) -> bool:
    """Returns whether the environment was installed from the file.

    The project's own file may have an exception, such as one's own torch. A file elsewhere may be
    an example's, so the environment must have all that it pins.
    """
    met = [name for name, pins in file.pins.items() if _met_among(pins, installed(name))]
    unmet = file.pins.keys() - met - TOOLS
    if is_the_projects or file.is_lock:  # It may list packages for other purposes too.
        unmet = set(filter(installed, unmet))
    return bool(met or not unmet) if is_the_projects else bool(met and not unmet)


def _old_pin(
    package: str, version: str | None, theirs: Mapping[str, PinFile], ours: Mapping[str, PinFile]
) -> OldPin | None:
    """Returns the other side's pin, if the change is why this environment does not meet it."""
    old_files, listing = _listing(package, theirs), _listing(package, ours)
    file, today = old_files[0], list[Pin]()
    if listing:
        met = [name for name in listing if _met_among(ours[name].pins[package], version)]
        is_exact = [_is_exact(ours[name].pins[package]) for name in (listing[0], *met[:1])]
        # The package is for another purpose, or this environment has a version of its own.
        if not met or is_exact[0] != is_exact[1]:
            return None
        today = ours[met[0]].pins[package]
        if met[0] in old_files and is_exact[0]:
            file = met[0]
    old = theirs[file].pins[package]
    used = _met_among(today, version)
    if any(_is_same(pin, used) or (not pin.place and _met_among([pin], version)) for pin in old):
        return None
    # Of a lock's several builds, the old one comes from the index that today's came from.
    old = [pin for pin in old if any(pin.index_url == now.index_url for now in used)] or old
    old = [pin for pin in old if not _is_same(pin, today)] or old
    old = [_of_the_same_build(package, pin, version) for pin in old]
    versions = sorted({_shown(pin) for pin in old})
    change = PackageChange(package, " or ".join(versions), version)
    return OldPin(change, old[0] if len(versions) == 1 else None, file)


def _of_the_same_build(package: str, pin: Pin, version: str | None) -> Pin:
    """Beside torch 2.2+cpu, an old pin of 2.1 means 2.1+cpu. Another build is other work."""
    build = (version or "").partition("+")[2]
    is_open = pin.specifier.startswith("==") and not {"+", "*"} & set(pin.specifier)
    if not (build and is_open and pin.line) or pin.index_url or "--hash" in pin.line:
        return pin
    specifier = f"{pin.specifier}+{build}"
    return pin._replace(specifier=specifier, line=package + specifier)


def _listing(package: str, files: Mapping[str, PinFile]) -> list[str]:
    """Returns the files that list it, first those with an exact version."""
    names = [name for name, file in files.items() if package in file.pins]
    return sorted(names, key=lambda name: not _is_exact(files[name].pins[package]))


def _upgraded(theirs: PinFile, ours: PinFile, installed: VersionOf) -> set[str]:
    """Returns the installed packages whose pins differ, unless one version serves both sides."""
    packages = set()
    for package in (theirs.pins.keys() & ours.pins.keys()) - TOOLS:
        old, new, version = theirs.pins[package], ours.pins[package], installed(package)
        serves_both = _met_among(old, version) and _met_among(new, version)
        is_changed = not all(_is_same(pin, old) for pin in new)
        if version and is_changed and (not serves_both or any(pin.place for pin in old)):
            packages.add(package)
    return packages


def _met_among(pins: Sequence[Pin], version: str | None) -> list[Pin]:
    """Returns the pins that the version meets. A local one is only known to be from no index."""
    if version is None:
        return []
    if version.startswith(LOCAL):
        return [pin for pin in pins if pin.place or not pin.is_exact]
    return [
        pin
        for pin in pins
        if not pin.place and SpecifierSet(pin.specifier).contains(version, prereleases=True)
    ]


def _is_exact(pins: Iterable[Pin]) -> bool:
    return all(pin.is_exact for pin in pins)


def _is_same(pin: Pin, others: Iterable[Pin]) -> bool:
    return any((pin.specifier, pin.place) == (other.specifier, other.place) for other in others)


def _shown(pin: Pin) -> str:
    return f"{LOCAL}source" if pin.place else pin.specifier.removeprefix("==") or ">=0"
