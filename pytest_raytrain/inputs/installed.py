"""The installed packages: which one holds a module, what it requires, and its version."""

import importlib.util
import json
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib import metadata
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from pytest_raytrain.inputs.project import CODE, Project, walk
from pytest_raytrain.text import digest

LOCAL = "local "
"""With a digest of its code, this is the version of a package that did not come from an index."""
PLUGIN_NAME = "pytest-raytrain"
# These are no part of the work, and both sides of a comparison must have the same.
_TOOLS = {PLUGIN_NAME, "pytest", "pytest-benchmark", "pytest-xdist", "pip", "uv"}
_LOADED_BY_EVERY_PYTHON = re.compile(r"_distutils_hack|_.*editable.*")
_MODULE_IN_RECORD = re.compile(r"^(\w+)(?:/|\.py,|[^/,]*\.so,)", re.MULTILINE)


@dataclass(frozen=True)
class Nodes:
    """The packages of an attached cluster, which need not be the driver's."""

    versions: dict[str, str] = field(default_factory=dict)
    used: set[str] = field(default_factory=set)


def site_folders() -> list[Path]:
    """The folders on `sys.path` that distributions are installed in."""
    folders = dict.fromkeys(Path(entry).resolve() for entry in sys.path if entry)
    return [
        folder
        for folder in folders
        if folder.name in ("site-packages", "dist-packages") or any(folder.glob("*.dist-info"))
        if folder.is_dir()
    ]


def requirements(distribution: metadata.Distribution, extra: str = "") -> Iterator[Requirement]:
    """Those that hold here, each under its normalised name."""
    for text in distribution.requires or ():
        try:
            requirement = Requirement(text)
        except InvalidRequirement:
            continue
        if not requirement.marker or requirement.marker.evaluate({"extra": extra}):
            requirement.name = canonicalize_name(requirement.name)
            yield requirement


class Installed:
    def __init__(self, sites: Iterable[Path], project: Project | None = None) -> None:
        """With a project, an install of that is told from a library."""
        self._project = project
        self.distributions: dict[str, metadata.Distribution] = {}
        # The folders are named NAME-VERSION, and reading all metadata would take half a second.
        for folder in (folder for site in sites for folder in sorted(site.glob("*.*-info"))):
            name = canonicalize_name(folder.stem.partition("-")[0])
            self.distributions.setdefault(name, metadata.PathDistribution(folder))
        self._versions: dict[str, str | None] = {}
        self._requires: dict[tuple[str, str], set[tuple[str, str]]] = {}
        self._sources_of = cache(self._find_sources)

    def holding(self, modules: Iterable[str]) -> set[str]:
        """The distributions of these top-level modules, and all that those require."""
        names = {name for module in modules for name in self._by_module.get(module, ())}
        return self._with_requirements(names - _TOOLS)

    def has_distribution(self, module: str) -> bool:
        return module in self._by_module

    @property
    def needed_by_plugin(self) -> set[str]:
        return self._with_requirements({PLUGIN_NAME} & self.distributions.keys())

    def version(self, name: str) -> str | None:
        """Of a distribution, or of a module that belongs to none. None if it is not installed."""
        if name not in self._versions:
            self._versions[name] = self._find_version(name)
        return self._versions[name]

    def sources(self, modules: Iterable[str]) -> set[Path]:
        """Where these come from an ordinary install of the project, the files it was built from."""
        names = {name for module in modules for name in self._by_module.get(module, ())}
        return {path for name in names - _TOOLS for path in self._sources_of(name)}

    def _find_sources(self, name: str) -> set[Path]:
        record = self.distributions[name].read_text("RECORD") or ""
        if self._project is None or not self._project.has_any(_MODULE_IN_RECORD.findall(record)):
            return set()
        installed = [Path(file) for file in self.distributions[name].files or ()]
        found = {file: self._project.ending_with(file) for file in installed}
        modules = [bool(found[file]) for file in installed if file.suffix == ".py"]
        is_ours = 2 * sum(modules) > len(modules)
        return {path for paths in found.values() for path in paths} if is_ours else set()

    def _with_requirements(self, names: set[str]) -> set[str]:
        """A library may load another's native code or data, and never import it."""
        found = {(name, "") for name in names}
        unread = list(found)
        while unread:
            new = self._required_by(*unread.pop()) - found
            found |= new
            unread += new
        return {name for name, _ in found}

    def _required_by(self, name: str, extra: str) -> set[tuple[str, str]]:
        """The installed distributions, each with an extra or with none."""
        if (name, extra) not in self._requires:
            self._requires[name, extra] = {
                (needed.name, its_extra)
                for needed in requirements(self.distributions[name], extra)
                if needed.name in self.distributions.keys() - _TOOLS
                for its_extra in ("", *needed.extras)
            }
        return self._requires[name, extra]

    @cached_property
    def _by_module(self) -> dict[str, list[str]]:
        """`metadata.packages_distributions` takes a second, as it makes a path of every file."""
        found: dict[str, list[str]] = {}
        for name, distribution in self.distributions.items():
            record = distribution.read_text("RECORD")
            listed = (distribution.read_text("top_level.txt") or "").split()
            for module in set(_MODULE_IN_RECORD.findall(record) if record else listed):
                if not _LOADED_BY_EVERY_PYTHON.fullmatch(module):
                    found.setdefault(module, []).append(name)
        return found

    def _find_version(self, name: str) -> str | None:
        distribution = self.distributions.get(name)
        origin = origin_of(distribution) if distribution else {}
        if distribution and not origin:
            return distribution.version
        if distribution is None or (is_editable(origin) and not self.has_distribution(name)):
            return self._version_by_code(name)
        if commit := origin.get("vcs_info", {}).get("commit_id"):
            return f"{LOCAL}{digest(commit)}"
        # The project's own Python files are inputs one by one.
        kinds = (".so",) if is_editable(origin) or self._sources_of(name) else CODE
        files = sorted(file for file in distribution.files or () if file.suffix in kinds)
        hashes = [file.hash.value if file.hash else file.read_text("latin-1") for file in files]
        return f"{LOCAL}{digest(hashes)}" if hashes else None

    def _version_by_code(self, module: str) -> str | None:
        try:
            spec = importlib.util.find_spec(module)
        except (ImportError, ValueError):
            return None
        if spec is None:
            return None
        folders = [Path(folder).resolve() for folder in spec.submodule_search_locations or ()]
        files = [file for folder in folders for file in walk(folder)] or [Path(spec.origin or "")]
        own = self._project.files if self._project else ()
        code = [file for file in files if file.suffix in CODE and file not in own]
        contents = [digest(file.read_text(encoding="latin-1")) for file in code if file.is_file()]
        return f"{LOCAL}{digest(contents)}" if contents else None


def origin_of(distribution: metadata.Distribution) -> dict[str, Any]:
    """It is empty unless the distribution was installed from a URL or a path."""
    return dict(json.loads(distribution.read_text("direct_url.json") or "{}"))


def is_editable(origin: dict[str, Any]) -> bool:
    return bool(origin.get("dir_info", {}).get("editable"))
