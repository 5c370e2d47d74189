"""The installed packages: their versions, and which of them are installs of the project."""

import importlib.util
import json
import re
import sys
from collections.abc import Iterable, Iterator
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from pytest_raytrain.inputs.project import Project, walk
from pytest_raytrain.process.git import ask_git
from pytest_raytrain.process.user_code import PACKAGE_FOLDERS, is_own
from pytest_raytrain.text import digest

LOCAL = "local "
"""With a digest of its code, this is the version of a package that did not come from an index."""
_CODE = (".py", ".so")
_MODULE_IN_RECORD = re.compile(r"^(\w+)(?:/|\.py,|[^/,]*\.so,)", re.MULTILINE)


def site_folders() -> list[Path]:
    """Returns the folders on `sys.path` that distributions are installed in."""
    folders = dict.fromkeys(Path(entry).resolve() for entry in sys.path if entry)
    sites = [
        folder
        for folder in folders
        if folder.name in PACKAGE_FOLDERS or any(folder.glob("*.dist-info"))
        if folder.is_dir()
    ]
    # What a package vendors and adds to the path, as Ray does, is a part of that package.
    outermost = [site for site in sites if set(sites).isdisjoint(site.parents)]
    return [site for site in sites if site.name in PACKAGE_FOLDERS or site in outermost]


def requirements(distribution: metadata.Distribution) -> Iterator[Requirement]:
    """Yields the requirements that hold on this platform, each under its normalised name."""
    for text in distribution.requires or ():
        try:
            requirement = Requirement(text)
        except InvalidRequirement:
            continue
        if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
            requirement.name = canonicalize_name(requirement.name)
            yield requirement


class Installed:
    def __init__(self, project: Project | None = None) -> None:
        """Given a project, it tells the installs of that project from libraries."""
        self._project = project
        self.distributions: dict[str, metadata.Distribution] = {}
        for folder in (info for site in site_folders() for info in sorted(site.glob("*.*-info"))):
            name = canonicalize_name(folder.stem.partition("-")[0])
            self.distributions.setdefault(name, metadata.PathDistribution(folder))
        self._loose_versions: dict[str, str | None] = {}

    @cached_property
    def versions(self) -> dict[str, str]:
        """Returns the versions of all distributions, apart from the project's own."""
        names = self.distributions.keys() - self._of_the_project.keys()
        versions = {name: _version_of(self.distributions[name]) for name in sorted(names)}
        return {name: version for name, version in versions.items() if version}

    def version(self, name: str) -> str | None:
        """Returns the version of a distribution, or of a module that is in none, if it is there."""
        if name in self.distributions:
            return self.versions.get(name)
        if name not in self._loose_versions:
            self._loose_versions[name] = _version_of_module(name)
        return self._loose_versions[name]

    @property
    def sources(self) -> set[Path]:
        """Returns the project's modules of which an ordinary install holds copies."""
        return {path for paths in self._of_the_project.values() for path in paths}

    @property
    def compiled_modules(self) -> list[Path]:
        """Returns the compiled modules that an install of the project has among the libraries."""
        installs = map(self.distributions.__getitem__, self._of_the_project)
        files = (file for install in installs for file in install.files or ())
        return [Path(file.locate()) for file in files if ".so" in file.suffixes]

    @cached_property
    def _of_the_project(self) -> dict[str, set[Path]]:
        """Returns the sources of each install of the project. An editable one has none."""
        installs: dict[str, set[Path]] = {}
        if self._project is None:
            return installs
        for name, distribution in self.distributions.items():
            origin = origin_of(distribution)
            is_inside = "dir_info" in origin and is_own(folder_of(origin), self._project.top)
            if (sources := _sources(distribution, self._project)) or is_inside:
                installs[name] = sources
        return installs


def _sources(distribution: metadata.Distribution, project: Project) -> set[Path]:
    if not project.has_any(_MODULE_IN_RECORD.findall(distribution.read_text("RECORD") or "")):
        return set()
    modules = [Path(file) for file in distribution.files or () if file.suffix == ".py"]
    originals = [project.ending_with(module) for module in modules]
    is_ours = 2 * sum(map(bool, originals)) > len(modules)
    return {path for paths in originals for path in paths} if is_ours else set()


def _version_of(distribution: metadata.Distribution) -> str | None:
    origin = origin_of(distribution)
    if not origin:
        # Parsing the whole metadata of every distribution would take half a second.
        text = distribution.read_text("METADATA") or distribution.read_text("PKG-INFO") or ""
        version = re.search(r"^Version: *(\S+)", text, re.MULTILINE)
        return version[1] if version else None
    if is_editable(origin):
        return _version_of_code([folder_of(origin)])
    if commit := origin.get("vcs_info", {}).get("commit_id"):
        return f"{LOCAL}{digest(commit)}"
    files = sorted(file for file in distribution.files or () if file.suffix in _CODE)
    hashes = [file.hash.value if file.hash else file.read_text("latin-1") for file in files]
    return f"{LOCAL}{digest(hashes)}"


def _version_of_module(module: str) -> str | None:
    try:
        spec = importlib.util.find_spec(module)
    except (ImportError, ValueError):
        return None
    if spec is None:
        return None
    places = spec.submodule_search_locations or [spec.origin or ""]
    return _version_of_code(Path(place).resolve() for place in places)


def _version_of_code(places: Iterable[Path]) -> str | None:
    """A file that git does not track may hold a secret, so only its size and its time count."""
    marks = []
    for place in places:
        folder = place if place.is_dir() else place.parent
        tracked = set((ask_git(folder, "ls-files", "-z", "--", "*.py") or "").split("\0"))
        for file in filter(Path.is_file, walk(place, _CODE) if place.is_dir() else [place]):
            if str(file.relative_to(folder)) in tracked:
                marks.append(digest(file.read_text(encoding="latin-1")))
            else:
                marks.append(f"{file.stat().st_size} {file.stat().st_mtime_ns}")
    return f"{LOCAL}{digest(marks)}" if marks else None


def origin_of(distribution: metadata.Distribution) -> dict[str, Any]:
    """Returns its direct_url.json, which is empty unless it was installed from a URL or a path."""
    origin = distribution.read_text("direct_url.json")
    # The file of a conda package names the folder in which that package was built.
    if not origin or (distribution.read_text("INSTALLER") or "").strip() == "conda":
        return {}
    return dict(json.loads(origin))


def folder_of(origin: dict[str, Any]) -> Path:
    return Path(unquote(urlsplit(origin["url"]).path)).resolve()


def is_editable(origin: dict[str, Any]) -> bool:
    return bool(origin.get("dir_info", {}).get("editable"))
