"""A comparison with other code: its copy, its own packages, and naming one that is slower."""

import logging
from collections.abc import Generator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

from pytest_raytrain.compare.invocation import (
    Invocation,
    copy_of,
    new_session,
    prepare_copy,
    workspace,
)
from pytest_raytrain.compare.pace import Pace
from pytest_raytrain.compare.packages import halving
from pytest_raytrain.compare.packages.followed import TOOLS, PinChanges, pin_changes
from pytest_raytrain.compare.packages.overlay import Downloader, OldPackage, by_name
from pytest_raytrain.compare.packages.pins import DEPENDENCY_FILES
from pytest_raytrain.compare.paired_test import PairedTest
from pytest_raytrain.compare.trees.checkout import Code, Copy
from pytest_raytrain.compare.trees.repository import Repository
from pytest_raytrain.compare.trees.todays_files import TodaysFiles
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.gate.comparison import Comparison
from pytest_raytrain.inputs.counting import Entries
from pytest_raytrain.inputs.installed import Installed, requirements
from pytest_raytrain.inputs.project import Project
from pytest_raytrain.model.findings import PackageChange
from pytest_raytrain.report import inputs as words

_log = logging.getLogger(__name__)
_Slower = Mapping[str, tuple[PairedTest, Comparison]]


@dataclass
class OtherSide:
    invocation: Invocation
    name: str
    pace: Pace
    code: Code | None
    project: Project | None
    """These two are None for a side that runs the working tree."""
    python: Path | None = None
    profile: str = "never"
    unasked: bool = False
    unpinned: Sequence[PackageChange] = ()
    """The packages of which it is to have other versions on request, if those can be had."""
    _packages: dict[str, OldPackage] = field(default_factory=dict)

    def compared(self, tests: Sequence[PairedTest]) -> Generator[PairedTest]:
        """The tests must agree on their pins. Those that packages may have slowed come last."""
        with workspace(self.invocation) as folder:
            copy = copy_of(self.invocation, self.code, folder) if self.code else None
            if copy:
                self._get_packages(tests, copy, folder)
            folders = [package.folder for package in self._packages.values()]
            if copy:
                prepare_copy(self.invocation, copy, folder, self.pace, folders)
            session = new_session(
                self.invocation,
                folder,
                self.name,
                self.pace,
                theirs=copy,
                python=self.python,
                packages=folders,
                todays_files=self._todays_files(copy) if copy else None,
                profile=self.profile,
                unasked=self.unasked,
            )
            for test in tests:
                test.against = test.against.but(uncompared_dependencies=self._pins.unfollowed)
            slower = {}
            for test in session.compared(tests):
                comparison = _comparison(test) if self._packages else None
                if comparison and comparison.verdict == "regressed":
                    slower[test.name] = test, comparison
                    test.keep(test)
                else:
                    yield test
            culprits = self._culprits(slower, folder) if slower else {}
            for test, _ in slower.values():
                names = sorted(culprits.get(test.name, ()))
                texts = [words.package_text(self._packages[name].change) for name in names]
                test.against = test.against.but(slower_packages=texts)
                yield test

    @cached_property
    def _installed(self) -> Installed:
        return Installed(self.project)

    @cached_property
    def _entries(self) -> Entries:
        assert self.code
        assert self.project
        return self.code.entries(Repository(self.project.top))

    @cached_property
    def _pins(self) -> PinChanges:
        if self.python or not (self.project and self.project.in_git):
            return PinChanges()
        return pin_changes(self.project, self._entries, self._installed)

    def _get_packages(self, tests: Sequence[PairedTest], copy: Copy, folder: Path) -> None:
        """Where one of its pins cannot be had, it keeps all of today's, and the tests note why."""
        wanted, changes = list(self._pins.packages.values()), tests[0].changes
        if changes:
            wanted = [old for old in wanted if old.change in changes.pinned]
        # Nothing shows that the old code uses a package which is gone. If it does, it fails there.
        needed = [old for old in wanted if old.change.now]
        optional = [old for old in wanted if not old.change.now]
        pinned = TOOLS.union(*(file.pins for file in self._pins.old_files.values()))
        optional += [by_name(change) for change in self.unpinned if change.name not in pinned]
        say = self.pace.audience.say
        downloader = Downloader(
            self._installed,
            self.invocation.env,
            copy.tree,
            self._pins.old_files,
            folder,
            announce=lambda requirement: say(words.installing(requirement, self.name)),
        )
        for old in [*needed, *optional]:
            try:
                if self.invocation.settings.get("address"):
                    raise RaytrainError(words.ON_WORKERS)
                self._packages |= downloader.packages(old, self._packages)
            except RaytrainError as error:
                if old in optional:
                    say(words.uncompared({old.change.name: str(error)}))
                    continue
                # Half of its versions may not work with the other half of today's.
                self._packages = {}
                for test in tests:
                    test.against = test.against.but(uncompared_inputs={old.change.name: str(error)})
                return

    def _todays_files(self, copy: Copy) -> TodaysFiles | None:
        project = self.project
        if not (project and project.in_git):
            return None
        changed = project.differing_from(self._entries)
        return TodaysFiles(
            project.top,
            copy,
            changed,
            sources=[name for name in changed if project.always_counts_in(name, self._entries)],
            pin_files=self._pins.old_files.keys(),
            compiled=[] if self.python else self._installed.compiled_modules,
            is_prepared=bool(self.invocation.prepare),
        )

    def _culprits(self, slower: _Slower, folder: Path) -> dict[str, halving.Group]:
        today = self._installed.distributions
        suspects = halving.groups(
            self._packages, lambda name: requirements(today[name]) if name in today else ()
        )
        explains = partial(self._explains, slower, folder)
        # Where other files differ too, they may be the whole cause.
        unsure = {name for name, (test, _) in slower.items() if not _only_packages(test)}
        sure = slower.keys() - unsure
        confirmed = explains(suspects, unsure) if unsure else set()
        return halving.culprits(suspects, sure | confirmed, explains, confirmed=True)

    def _explains(
        self, slower: _Slower, folder: Path, groups: Sequence[halving.Group], names: Set[str]
    ) -> set[str]:
        """Both sides run the working tree, so only these packages differ."""
        packages = [self._packages[name] for group in groups for name in sorted(group)]
        side = words.some([f"{old.change.name} {old.change.before}" for old in packages])
        tests = [
            PairedTest(test.blank, test.file, replayed=True, apart=test.apart)
            for name, (test, _) in slower.items()
            if name in names
        ]
        folders = [package.folder for package in packages]
        try:
            session = new_session(
                self.invocation, folder, side, self.pace, packages=folders, unasked=self.unasked
            )
            compared = list(session.compared(tests))
        except RaytrainError as error:  # The verdicts stand without a name.
            _log.warning("Nothing could be compared with %s: %.300s", side, error)
            return set()
        return {
            test.name
            for test in compared
            if _has_most_of_the_loss(_comparison(test), slower[test.name][1])
        }


def _only_packages(test: PairedTest) -> bool:
    """A lock or a list of requirements holds nothing else, unlike a project's own settings."""
    return test.changes is not None and all(
        DEPENDENCY_FILES.search(name) and name.endswith((".lock", ".txt"))
        for name in test.changes.files
    )


def _comparison(test: PairedTest) -> Comparison | None:
    judged = test.judged()
    return judged.judgement.comparison if judged else None


def _has_most_of_the_loss(part: Comparison | None, whole: Comparison) -> bool:
    """Returns whether it has that in the gated figure that lost most, and beyond doubt."""
    if part is None:
        return False
    regressed = [name for name, change in whole.metrics.items() if change.verdict == "regressed"]
    names = [None, *(name for name in regressed if name in part.metrics)]
    worst = min(names, key=lambda name: whole.changes[name].change or 0.0)
    lost, found = whole.changes[worst].change, part.changes[worst]
    if not (lost and found.change and found.interval):
        return False
    return found.change < lost / 2 and found.interval[1] < 0
