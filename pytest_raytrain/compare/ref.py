"""The other side that --raytrain-against names, and which of a test's inputs differ there."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pytest_raytrain.compare.packages import pins
from pytest_raytrain.compare.trees.repository import Repository
from pytest_raytrain.inputs.current import CurrentInputs
from pytest_raytrain.inputs.installed import Installed, site_folders
from pytest_raytrain.inputs.listings import Listing
from pytest_raytrain.inputs.project import Project
from pytest_raytrain.model.findings import InputChanges, PackageChange
from pytest_raytrain.model.measurement import Inputs
from pytest_raytrain.model.result import Against
from pytest_raytrain.text import short_commit


@dataclass
class Ref:
    name: str
    repository: Repository | None
    commit: str | None
    python: Path | None
    """It has a commit, another environment, or both."""
    _differing: set[Path] | None = None

    @property
    def unstarted(self) -> Against:
        """For the result of a test that did not need this side."""
        return Against(
            name=self.name,
            commit=self.commit and short_commit(self.commit),
            uncompared_dependencies=self.unread_dependencies,
        )

    def changes(self, inputs: CurrentInputs) -> InputChanges:
        # Only the ref's own code can tell whether it imports a package that we no longer have.
        reached = inputs.recorded.packages
        packages = [one for one in self.packages if one.name in reached or one.now is None]
        return InputChanges(inputs.reached_among(self._files(inputs.project)), [], packages)

    def touches(self, inputs: CurrentInputs, stored: Inputs) -> bool:
        """Whether it differs in what the test has reached so far, or in a baseline's inputs."""
        if self.python or self.changes(inputs) != InputChanges():
            return True
        files = set(map(inputs.path_of, stored.files))
        differing = self._files(inputs.project)
        return bool(
            files & differing
            or any(Listing.named(name, inputs.root).among(differing) for name in stored.listed)
            or any(package.name in stored.packages for package in self.packages)
        )

    @property
    def packages(self) -> list[PackageChange]:
        """Those that it pins to other versions than are installed."""
        found = [change for changes in self._pinned.values() for change in changes or ()]
        # An exact version says more than a range for the same package, so it comes last and wins.
        found.sort(key=lambda change: (change.before or "")[:1] not in "<>=!~")
        return sorted({change.name: change for change in found}.values())

    @property
    def unread_dependencies(self) -> list[str]:
        """The files that list other dependencies there, which it does not get."""
        return [name for name, changes in self._pinned.items() if changes is None]

    @cached_property
    def _pinned(self) -> dict[str, list[PackageChange] | None]:
        """By each file of dependencies that differs."""
        repository, found = self.repository, dict[str, list[PackageChange] | None]()
        if self.python or not (repository and self.commit):
            return found
        blobs, installed = repository.blobs_in(self.commit), Installed(site_folders())
        for name in sorted(filter(pins.DEPENDENCY_FILES.search, {*blobs, *repository.files()})):
            old = (repository.content(name, blobs[name]) if name in blobs else None) or b""
            new = (repository.top / name).read_bytes() if (repository.top / name).is_file() else b""
            if old.splitlines() != new.splitlines():
                theirs, ours = pins.read_pins(name, old), pins.read_pins(name, new)
                found[name] = None
                if old and theirs is not None and ours is not None:
                    found[name] = pins.other_versions(theirs, ours, installed.version)
        return found

    def _files(self, project: Project) -> set[Path]:
        """All that differ. What git ignores is the same for both sides."""
        assert self.repository
        assert self.commit
        if self._differing is None:
            blobs = self.repository.blobs_in(self.commit)
            theirs = {self.repository.top / name: blob for name, blob in blobs.items()}
            ours = project.blobs([path for path in theirs if not project.is_left_out(path)])
            edited = {path for path, blob in theirs.items() if ours.get(path) != blob}
            added = project.files - project.ignored - theirs.keys()
            self._differing = added | {path for path in edited if not project.is_left_out(path)}
        return self._differing
