"""Other versions of some packages, each in a folder of the cache, to lay over the environment."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

import platformdirs
from packaging.requirements import InvalidRequirement, Requirement

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.inputs.installed import LOCAL, Installed, requirements
from pytest_raytrain.model.findings import PackageChange
from pytest_raytrain.report import inputs as words
from pytest_raytrain.text import digest, slug

_DOWNLOAD_S = 1800


@dataclass(frozen=True)
class OldPackage:
    change: PackageChange
    folder: Path
    requires: list[Requirement]


@dataclass
class Overlay:
    packages: dict[str, OldPackage] = field(default_factory=dict)
    unavailable: dict[str, str] = field(default_factory=dict)
    """Why each of the others cannot be had."""


@dataclass(frozen=True)
class Downloader:
    installed: Installed
    env: Mapping[str, str]
    directory: Path
    """These two hold the user's index settings."""
    announce: Callable[[str], None]
    """It is told each requirement that is not in the cache."""

    def overlay(self, changes: Iterable[PackageChange], *, complete: bool) -> Overlay:
        """Unless the changes are `complete`, it also gets what those versions cannot do without."""
        found, wanted = Overlay(), [change for change in changes if change.before]
        while wanted:
            change = wanted.pop(0)
            if change.name in found.packages.keys() | found.unavailable.keys():
                continue
            try:
                package = found.packages[change.name] = self._get(change)
            except RaytrainError as error:
                found.unavailable[change.name] = str(error)
                continue
            for needed in () if complete else package.requires:
                now = self.installed.version(needed.name)
                if not needed.url and not allows(needed, now):
                    wanted.append(PackageChange(needed.name, str(needed.specifier) or ">=0", now))
        return found

    def _get(self, change: PackageChange) -> OldPackage:
        requirement = _requirement(change)
        tag = f"{sys.implementation.cache_tag}-{sysconfig.get_platform()}"
        name = f"{slug(requirement, 60)}-{digest(requirement, 6)}"
        folder = platformdirs.user_cache_path("pytest-raytrain") / "packages" / tag / name
        if not folder.exists():
            self.announce(requirement)
            try:
                self._download(change.name, requirement, folder)
            except OSError as error:
                if not folder.exists():  # Otherwise another run was quicker.
                    raise RaytrainError(f"it could not be cached ({error.strerror})") from None
        distribution = next(iter(metadata.distributions(path=[str(folder)])), None)
        if distribution is None:
            raise RaytrainError(f"its folder in the cache is damaged, so delete {folder}")
        exact = change._replace(before=distribution.version)
        return OldPackage(exact, folder, list(requirements(distribution)))

    def _download(self, name: str, requirement: str, folder: Path) -> None:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as draft:
            target = Path(draft, "package")
            # Building a source distribution would run its code.
            options = ["--quiet", "--no-deps", "--only-binary=:all:", f"--target={target}"]
            # A constraint would hold it to today's version.
            env = {key: value for key, value in self.env.items() if not key.endswith("_CONSTRAINT")}
            try:
                done = subprocess.run(
                    [*self._installer(name), *options, requirement],
                    cwd=self.directory,
                    env=env | {"PIP_CONSTRAINT": os.devnull},
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    text=True,
                    errors="replace",
                    timeout=_DOWNLOAD_S,
                )
            except subprocess.TimeoutExpired:
                raise RaytrainError(f"its download took over {_DOWNLOAD_S} s") from None
            if done.returncode:
                # An index's address may hold a token.
                said = " ".join(re.sub(r"\S+://\S+", "…", done.stderr).split())[-300:]
                raise RaytrainError(f"no wheel of {requirement} could be installed ({said})")
            target.rename(folder)

    def _installer(self, name: str) -> list[str]:
        """The one that installed today's, as pip and uv do not read each other's index settings."""
        distributions = self.installed.distributions
        today = distributions.get(name) or distributions.get("pytest")
        by_uv = today is not None and (today.read_text("INSTALLER") or "").strip() == "uv"
        if not by_uv and importlib.util.find_spec("pip"):
            options = ["--no-input", "--no-user", "--disable-pip-version-check"]
            return [sys.executable, "-P", "-m", "pip", "install", *options]
        path = os.pathsep.join([sysconfig.get_path("scripts"), self.env.get("PATH", os.defpath)])
        if uv := self.env.get("UV") or shutil.which("uv", path=path):
            return [uv, "pip", "install", f"--python={sys.executable}", "--compile-bytecode"]
        raise RaytrainError(f"{'uv' if by_uv else 'pip or uv'} is needed to download it")


def allows(requirement: Requirement, version: str | None) -> bool:
    """Nothing is known against a package that did not come from an index."""
    if version is None or version.startswith(LOCAL):
        return version is not None
    return requirement.specifier.contains(version, prereleases=True)


def _requirement(change: PackageChange) -> str:
    """A baseline is a file that anyone may have written, so nothing but a version gets through."""
    before = change.before or ""
    if change.on_workers:
        raise RaytrainError(words.ON_WORKERS)
    # A stranger may hold its name on an index.
    if before.startswith(LOCAL) or (change.now or "").startswith(LOCAL):
        raise RaytrainError(words.NOT_FROM_AN_INDEX)
    try:
        parsed = Requirement(f"{change.name}{'' if before[0] in '<>=!~' else '=='}{before}")
    except InvalidRequirement:
        parsed = None
    if parsed is None or parsed.name != change.name or parsed.url or parsed.marker:
        raise RaytrainError(f"{before} is not one version")
    return str(parsed)
