"""A comparison with other code: its copy, its own packages, and naming one that is slower."""

import logging
from collections.abc import Generator, Mapping, Sequence, Set
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

from pytest_raytrain.compare.invocation import Invocation
from pytest_raytrain.compare.pace import Pace
from pytest_raytrain.compare.packages import halving
from pytest_raytrain.compare.packages.followed import TOOLS, PinChanges, pin_changes
from pytest_raytrain.compare.packages.overlay import Downloader, OldPackage, by_name
from pytest_raytrain.compare.packages.pins import DEPENDENCY_FILES
from pytest_raytrain.compare.paired_test import PairedTest
from pytest_raytrain.compare.session import Session
from pytest_raytrain.compare.side_process import Launcher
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


@dataclass(kw_only=True)
class OtherSide:
    invocation: Invocation
    name: str
    code: Code
    project: Project
    pace: Pace
    profile: str
    python: Path | None = None
    unasked: bool = False
    unpinned: Sequence[PackageChange] = ()
    """It also gets its own versions of these packages, where those can be had."""
    _packages: dict[str, OldPackage] = field(default_factory=dict)

    def compared(self, tests: Sequence[PairedTest]) -> Generator[PairedTest]:
        """Yields each test once it is settled. All of them must differ in the same pins."""
        with self.invocation.workspace() as folder:
            copy = self.invocation.copy_of(self.code, folder)
            unavailable = self._install_packages(tests[0], copy, folder)
            packages = [package.folder for package in self._packages.values()]
            self.invocation.prepare_copy(copy, folder, self.pace.audience, packages)
            launcher = Launcher(
                self.invocation,
                folder,
                self.name,
                copy=copy,
                python=self.python,
                packages=packages,
                todays_files=self._todays_files(copy),
                unasked=self.unasked,
            )
            for test in tests:
                test.against = test.against.but(
                    uncompared_dependencies=self._pins.unfollowed, uncompared_inputs=unavailable
                )
            slower = {}
            session = Session(launcher, self.pace, profile=self.profile)
            with closing(session.compared(tests)) as settled:
                for test in settled:
                    comparison = _comparison(test) if packages else None
                    if comparison and comparison.verdict == "regressed":
                        slower[test] = comparison
                        test.keep_so_far()
                    else:
                        yield test
            if slower:
                self._name_slower_packages(slower, folder)
            yield from slower

    @cached_property
    def _installed(self) -> Installed:
        return Installed(self.project)

    @cached_property
    def _entries(self) -> Entries:
        return self.code.entries(Repository(self.project.top))

    @cached_property
    def _pins(self) -> PinChanges:
        if self.python or not self.project.in_git:
            return PinChanges()
        return pin_changes(self.project, self._entries, self._installed)

    def _install_packages(self, test: PairedTest, copy: Copy, folder: Path) -> dict[str, str]:
        """Returns a pin that cannot be had, with the reason. The side then has today's packages."""
        wanted = list(self._pins.packages.values())
        if test.changes:
            wanted = [old for old in wanted if old.change in test.changes.pinned]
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
                if self.invocation.is_attached:
                    raise RaytrainError(words.ON_WORKERS)
                self._packages |= downloader.packages(old, self._packages)
            except RaytrainError as error:
                if old not in optional:
                    self._packages = {}  # Half of its versions may not work with half of today's.
                    return {old.change.name: str(error)}
                say(words.uncompared({old.change.name: str(error)}))
        return {}

    def _todays_files(self, copy: Copy) -> TodaysFiles | None:
        project = self.project
        if not project.in_git:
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

    def _name_slower_packages(self, slower: Mapping[PairedTest, Comparison], folder: Path) -> None:
        today = self._installed.distributions
        suspects = halving.groups(
            self._packages, lambda name: requirements(today[name]) if name in today else ()
        )
        explains = partial(self._explained_by, slower, folder)
        confirmed = {test.name for test in slower if _differs_only_in_packages(test)}
        # Where other files differ too, they may be the whole cause.
        if unsure := {test.name for test in slower} - confirmed:
            confirmed |= explains(suspects, unsure)
        culprits = halving.culprits(suspects, confirmed, explains, confirmed=True)
        for test in slower:
            names = sorted(culprits.get(test.name, ()))
            upgrades = [words.package_text(self._packages[name].change) for name in names]
            test.against = test.against.but(slower_packages=upgrades)

    def _explained_by(
        self,
        slower: Mapping[PairedTest, Comparison],
        folder: Path,
        groups: Sequence[halving.Group],
        names: Set[str],
    ) -> set[str]:
        """Returns the named tests whose drop remains where only these packages differ."""
        packages = [self._packages[name] for group in groups for name in sorted(group)]
        launcher = Launcher(
            self.invocation,
            folder,
            words.some([f"{old.change.name} {old.change.before}" for old in packages]),
            packages=[package.folder for package in packages],
            unasked=self.unasked,
        )
        drops = {
            PairedTest(test.blank, test.file, replayed=True, conflict=test.conflict): drop
            for test, drop in slower.items()
            if test.name in names
        }
        try:
            tests = list(Session(launcher, self.pace).compared(list(drops)))
        except RaytrainError as error:  # The verdicts stand without a package's name.
            _log.warning("Nothing could be compared with %s: %.300s", launcher.name, error)
            return set()
        return {test.name for test in tests if _has_most_of(_comparison(test), drops[test])}


def _differs_only_in_packages(test: PairedTest) -> bool:
    """A lock or a list of requirements holds nothing else, unlike a project's own settings."""
    return test.changes is not None and all(
        DEPENDENCY_FILES.search(name) and name.endswith((".lock", ".txt"))
        for name in test.changes.files
    )


def _comparison(test: PairedTest) -> Comparison | None:
    judged = test.judged()
    return judged.judgement.comparison if judged else None


def _has_most_of(part: Comparison | None, whole: Comparison) -> bool:
    """Returns whether `part` surely has over half of the drop in the figure that fell most."""
    if part is None:
        return False
    regressed = [name for name, change in whole.metrics.items() if change.verdict == "regressed"]
    names = [None, *(name for name in regressed if name in part.metrics)]
    worst = min(names, key=lambda name: whole.changes[name].change or 0.0)
    whole_drop, in_part = whole.changes[worst].change, part.changes[worst]
    if not (whole_drop and in_part.change and in_part.interval):
        return False
    return in_part.change < whole_drop / 2 and in_part.interval[1] < 0
