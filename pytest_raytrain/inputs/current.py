"""Today's inputs of one test: what a baseline keeps of them, and how they differ from another's."""

import os
import sys
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.inputs.installed import Installed, Nodes
from pytest_raytrain.inputs.listings import Listing, listings
from pytest_raytrain.inputs.project import PROSE, Project
from pytest_raytrain.inputs.recorder import Reach
from pytest_raytrain.model.findings import InputChanges, PackageChange
from pytest_raytrain.model.measurement import Inputs
from pytest_raytrain.text import printable

# A baseline is to stay small enough to review.
_MOST_NAMES = 5000
# The process that reads the machine loads these in every test.
_OF_THE_SAMPLER = {"psutil", "pydantic", "pydantic_core", "annotated_types", "typing_inspection"}
_OF_THE_SAMPLER |= {"typing_extensions"}


@dataclass
class CurrentInputs:
    project: Project
    installed: Installed
    root: Path
    """What files are named relative to."""
    whole: Reach
    """All that the test may have used. This is what a baseline keeps."""
    own: Reach
    """What it certainly used. Only that can be new, or the choice of other tests would matter."""
    written: Collection[Path]
    nodes: Nodes | None = None

    @cached_property
    def recorded(self) -> Inputs:
        """It raises RaytrainError where a baseline cannot hold them."""
        files = self._files
        if changing := files.intersection(self.written):
            raise RaytrainError(f"{self._name(min(changing))} was written during the run")
        blobs = {self._name(path): blob for path, blob in self.project.blobs(files).items()}
        listed = {
            listing.name(self.root): self._names(listing.among(self._present) - files)
            for listing in self._listings
        }
        names = [*blobs, *listed, *(name for unread in listed.values() for name in unread)]
        if len(names) > _MOST_NAMES:
            raise RaytrainError(f"they are over {_MOST_NAMES:,} files")
        if unfit := [name for name in names if name != printable(name)]:
            raise RaytrainError(f"the name {printable(unfit[0])} is not UTF-8")
        versions = {name: self.installed.version(name) for name in self._packages(self.whole)}
        return Inputs(
            files=dict(sorted(blobs.items())),
            listed=dict(sorted(listed.items())),
            packages={name: version for name, version in sorted(versions.items()) if version},
            on_workers=self._on_workers() or None,
        )

    def changes_since(self, then: Inputs, *, same_installs: bool) -> InputChanges:
        """`same_installs` says that the two environments have the same distributions."""
        paths = {name: self.path_of(name) for name in then.files}
        blobs = self.project.blobs([path for path in paths.values() if self._is_inside(path)])
        edited = [name for name, path in paths.items() if blobs.get(path) != then.files[name]]
        new = set(self.own.files)
        for name, unread in then.listed.items():
            new |= Listing.named(name, self.root).among(self._present) - {
                *map(self.path_of, unread)
            }
        names = set(then.packages)
        if not same_installs:
            names |= self._packages(self.own) - self.installed.needed_by_plugin
        packages = [
            PackageChange(name, then.packages.get(name), self.installed.version(name))
            for name in sorted(names)
        ]
        packages += self._worker_changes(then)
        return InputChanges(
            edited=sorted(edited),
            added=self._names(new - set(paths.values())),
            packages=[package for package in packages if package.before != package.now],
        )

    def reached_among(self, differing: Iterable[Path]) -> list[str]:
        """Of the files that differ between this tree and another, those that may matter."""

        def matters(path: Path) -> bool:
            if not os.path.lexists(path):  # Only the other tree's code can tell if it read this.
                return path.suffix not in PROSE or any(one.holds(path) for one in self._listings)
            return path in self._files or any(listing.holds(path) for listing in self._listings)

        return self._names(filter(matters, differing))

    @cached_property
    def _listings(self) -> list[Listing]:
        return listings(self.whole, self.project.folders)

    @cached_property
    def _present(self) -> set[Path]:
        return self.project.files.difference(self.written)

    @cached_property
    def _files(self) -> set[Path]:
        """With the symbolic links that lead to them, as the kernel names only a link's target."""
        files = self.whole.files
        targets = {*files, *(folder for file in files for folder in file.parents)}
        return files | {path for path, target in self.project.links.items() if target in targets}

    def _packages(self, reach: Reach) -> set[str]:
        loaded = (reach.modules - _OF_THE_SAMPLER) | (reach.named & sys.modules.keys())
        loose = {name for name in reach.named if not self.installed.has_distribution(name)}
        return self.installed.holding(loaded) | loose

    def _on_workers(self) -> dict[str, str]:
        nodes = self.nodes or Nodes()
        versions = {name: nodes.versions[name] for name in sorted(nodes.used)}
        return {name: it for name, it in versions.items() if it != self.installed.version(name)}

    def _worker_changes(self, then: Inputs) -> list[PackageChange]:
        before = then.on_workers or {}
        found = []
        for name in sorted(before.keys() | self._on_workers().keys()):
            now = self.nodes.versions.get(name) if self.nodes else self.installed.version(name)
            was = before.get(name, then.packages.get(name))
            found.append(PackageChange(name, was, now, on_workers=True))
        return found

    def _is_inside(self, path: Path) -> bool:
        return path.is_relative_to(self.project.top) or not self.project.in_git

    def path_of(self, name: str) -> Path:
        return Path(os.path.normpath(self.root / name))

    def _name(self, path: Path) -> str:
        return os.path.relpath(path, self.root)

    def _names(self, paths: Iterable[Path]) -> list[str]:
        return sorted(map(self._name, paths))
