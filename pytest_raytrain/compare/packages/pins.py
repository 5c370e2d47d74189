"""The versions that a project's lock and requirement files ask for. Pure."""

import json
import re
import tomllib
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import PurePath
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from pytest_raytrain.inputs.installed import LOCAL
from pytest_raytrain.model.findings import PackageChange

DEPENDENCY_FILES = re.compile(
    r"(^|/)(pyproject\.toml|setup\.(py|cfg)|Pipfile|[^/]*\.lock|pylock[^/]*\.toml"
    r"|[^/]*(requirements|constraints)[^/]*(/[^/]*)?\.(txt|in)|environment[^/]*\.ya?ml)$"
)
_LOCKS = ("uv.lock", "poetry.lock", "pdm.lock")
_NOT_FROM_AN_INDEX = {"git", "url", "path", "directory", "file", "vcs", "archive"}

Pins = dict[str, set[str]]
"""By a package's name, its specifiers, or LOCAL with the place that it comes from."""


def read_pins(name: str, content: bytes) -> Pins | None:
    """None for a kind of file whose versions are not read, or one that is damaged."""
    path, found = PurePath(name), defaultdict(set)
    try:
        text = content.decode(json.detect_encoding(content))
        if path.suffix in (".txt", ".in") or path.name.startswith("requirements"):
            entries = _requirements(re.sub(r"\\\r?\n", " ", text).splitlines())
        elif path.name == "Pipfile.lock":
            entries = _of_pipenv(json.loads(text or "{}"))
        elif path.name == "pyproject.toml":
            entries = _of_project(tomllib.loads(text))
        elif path.name in _LOCKS or path.name.startswith("pylock"):
            entries = _of_lock(tomllib.loads(text))
        else:
            return None
        for package, wanted in entries:
            found[str(canonicalize_name(package))].add(wanted)
    except (ValueError, LookupError, TypeError, AttributeError):
        return None
    return dict(found)


def other_versions(
    theirs: Pins, ours: Pins, installed: Callable[[str], str | None]
) -> list[PackageChange] | None:
    """Where the other side's version of a file asks for something else than is installed.

    None if this environment was not made from our version of that file.
    """
    found = []
    for name, wanted in sorted(theirs.items()):
        # A package that we list too and do not have is for another platform or another purpose.
        if wanted == ours.get(name) or ((version := installed(name)) is None and name in ours):
            continue
        if version and not _is_met(version, ours.get(name, {""})):
            return None
        if any(text.startswith(LOCAL) for text in wanted):
            found.append(PackageChange(name, f"{LOCAL}source", version))
        elif version is None or not _is_met(version, wanted):
            # A lock file may hold a version for each platform, of which ours is one that changed.
            changed = sorted(wanted - ours.get(name, set()) or wanted)
            before = " or ".join(text.removeprefix("==") or ">=0" for text in changed)
            found.append(PackageChange(name, before, version))
    return found


def _is_met(version: str, wanted: set[str]) -> bool:
    if version.startswith(LOCAL):
        return any(not text.startswith("==") for text in wanted)
    specifiers = [SpecifierSet(text) for text in wanted if not text.startswith(LOCAL)]
    return any(specifier.contains(version, prereleases=True) for specifier in specifiers)


def _requirements(lines: list[Any]) -> Iterator[tuple[str, str]]:
    for line in lines:
        try:
            requirement = Requirement(re.split(r"(?:^|\s)(?:#|--)", line)[0].strip())
        except (InvalidRequirement, TypeError):
            continue  # It is an option, a comment, a bare path or a table.
        if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
            url = requirement.url
            yield requirement.name, f"{LOCAL}{url}" if url else str(requirement.specifier)


def _of_project(content: dict[str, Any]) -> Iterator[tuple[str, str]]:
    project = content.get("project", {})
    extras = project.get("optional-dependencies", {}) | content.get("dependency-groups", {})
    for lines in (project.get("dependencies", []), *extras.values()):
        yield from _requirements(lines)


def _of_lock(content: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """That of uv, Poetry or PDM, or a pylock.toml."""
    for package in (*content.get("package", ()), *content.get("packages", ())):
        source = package.get("source", {})
        kinds = {*package, *source, source.get("type")}
        if kinds & {"editable", "virtual"}:
            continue  # It is the project itself, whose files are compared one by one.
        if kinds & _NOT_FROM_AN_INDEX and source.get("type") != "legacy":
            yield package["name"], f"{LOCAL}{source or package}"
        else:
            yield package["name"], f"=={package['version']}"


def _of_pipenv(content: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for name, package in (content.get("default", {}) | content.get("develop", {})).items():
        yield name, package.get("version") or f"{LOCAL}{package}"
