"""Today's inputs of one test: what a baseline keeps of them, and how they differ from its own."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.inputs.installed import Installed
from pytest_raytrain.inputs.project import Project
from pytest_raytrain.inputs.recorder import Reach
from pytest_raytrain.model.findings import PackageChange
from pytest_raytrain.model.measurement import Inputs
from pytest_raytrain.text import printable

# A baseline is to stay small enough to review.
_MOST_NAMES = 5000


class InputsUnknown(RaytrainError):
    """A test's inputs could not be recorded. The text is the reason."""


@dataclass
class CurrentInputs:
    """Its file names are relative to the folder that tests are named from, and not to the top."""

    project: Project
    installed: Installed
    reach: Reach
    on_nodes: Mapping[str, str] | None = None
    """The versions of the packages on an attached cluster, once the test has connected to it."""

    @cached_property
    def recorded(self) -> Inputs:
        """Returns what a baseline keeps, or raises RaytrainError where it cannot hold that."""
        files = self.reach.files
        if _why_unfit(self.names(files)):
            # The digest stands for the files that have no id.
            files = {path for path in files if not self.project.always_counts(path)}
        if reason := _why_unfit(self.names(files)):
            raise RaytrainError(reason)
        blobs = {name: self.project.blob_of(self.path_of(name)) for name in self.names(files)}
        ids = {name: blob for name, blob in blobs.items() if blob}
        modules = self.reach.outside_modules - self.installed.versions.keys()
        loose = {name: version for name in modules if (version := self.installed.version(name))}
        return Inputs(
            files=ids,
            other_files=self.digest_without(ids),
            used_untracked=bool(self.reach.untracked_data) or None,
            packages=dict(sorted((self.installed.versions | loose).items())),
            on_workers=self._on_workers() or None,
        )

    def digest_without(self, names: Iterable[str]) -> str | None:
        """Returns the digest of the other files which always count, or None outside git."""
        if not self.project.in_git:
            return None
        return self.project.rules.digest_of(self.project.entries, self.from_top(names))

    def edited_since(self, then: Inputs) -> list[str]:
        """Returns the files with ids that were changed or removed."""
        blob_of = self.project.blob_of
        return [name for name, blob in then.files.items() if blob_of(self.path_of(name)) != blob]

    def is_ignored(self, name: str) -> bool:
        """Returns whether the file is there and cannot count. Release 0.3 stored such ids."""
        return self.path_of(name).exists() and self.path_of(name) not in self.project.files

    def unrecorded(self, files: Iterable[Path], then: Inputs) -> list[str]:
        """Returns those of the files for which the baseline has neither an id nor its digest."""
        traced = (path for path in files if not self.project.always_counts(path))
        return [name for name in self.names(traced) if name not in then.files]

    def other_packages(self, then: Inputs) -> list[PackageChange]:
        """Returns the installed packages that differ, whether or not the project pins them."""
        names = set(then.packages)
        if then.other_files:  # A baseline without that may list only the packages that it loaded.
            names |= self.installed.versions.keys()
        version = self.installed.version
        changes = [PackageChange(name, then.packages.get(name), version(name)) for name in names]
        before = then.on_workers or {}
        for name in before.keys() | self._on_workers().keys():
            now = self.on_nodes.get(name) if self.on_nodes else version(name)
            was = before.get(name, then.packages.get(name))
            changes.append(PackageChange(name, was, now, on_workers=True))
        differing = (package for package in changes if package.before != package.now)
        return sorted(differing, key=lambda package: (package.on_workers, package.name))

    def path_of(self, name: str) -> Path:
        return Path(os.path.normpath(self.project.root / name))

    def names(self, paths: Iterable[Path]) -> list[str]:
        return sorted(os.path.relpath(path, self.project.root) for path in paths)

    def from_top(self, names: Iterable[str]) -> set[str]:
        return {self.project.name_of(self.path_of(name)) for name in names}

    def _on_workers(self) -> dict[str, str]:
        on_nodes = sorted((self.on_nodes or {}).items())
        return {
            name: version for name, version in on_nodes if version != self.installed.version(name)
        }


def _why_unfit(names: list[str]) -> str | None:
    if len(names) > _MOST_NAMES:
        return f"they are over {_MOST_NAMES:,} files"
    unfit = [name for name in names if name != printable(name)]
    return f"the name {printable(unfit[0])} is not UTF-8" if unfit else None
