"""Whose doing each opened file was, and so what each test has reached."""

import contextlib
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.inputs.imports import ImportGraph
from pytest_raytrain.inputs.installed import site_folders
from pytest_raytrain.inputs.project import PROSE, Project
from pytest_raytrain.inputs.watch import Opened, OpenWatch


class Period(NamedTuple):
    """The import of a file, one of its tests, or the setting up of a fixture."""

    file: Path | None = None
    name: str = ""


START = Period()
"""Until the collection, in which the first conftests are imported."""


@dataclass(frozen=True)
class TestParts:
    period: Period
    shared: Collection[Path]
    """The conftests, plugins and ini file that apply to it, and the packages that it lies in."""
    fixtures: Collection[str]


@dataclass
class Reach:
    files: set[Path] = field(default_factory=set)
    found: set[Path] = field(default_factory=set)
    """Those of the files that no import statement names, so that a glob may have found them."""
    folders: set[Path] = field(default_factory=set)
    """Those that were listed."""
    modules: set[str] = field(default_factory=set)
    """The top-level modules of libraries that were seen being loaded."""
    named: set[str] = field(default_factory=set)
    """The top-level modules outside the project that an import statement names."""


class Recorder:
    """It watches from its making until `close`. It raises OSError or RaytrainError if it cannot."""

    def __init__(self, folder: Path) -> None:
        self.project, self.sites = Project(folder), site_folders()
        self.written: set[Path] = set()
        self.watch = OpenWatch(self.project.files, self.project.folders, self.sites)
        self.graph = ImportGraph(self.project, self.sites)
        self._opened: dict[Period, Opened] = defaultdict(Opened)
        self._periods: list[Period | None] = [START]
        self._imported: set[str] = set()
        self._loaded = set(sys.modules)
        self._collected: set[Path] = set()
        self._loaded_early = self._loaded_files()
        # `import_module` calls this. A module that is loaded already opens no file.
        self._machinery = vars(sys.modules["importlib._bootstrap"])
        self._import = self._machinery["_gcd_import"]
        self._machinery["_gcd_import"] = self._note_import

    def close(self) -> None:
        self._machinery["_gcd_import"] = self._import
        self.watch.close()

    @contextlib.contextmanager
    def during(self, period: Period | None) -> Iterator[None]:
        """What is opened meanwhile is this period's, and that of any around it. None is nobody."""
        self.credit()
        self._periods.append(period)
        if period and period.file:
            self._collected.add(period.file)
        try:
            yield
        finally:
            self.credit()
            self._periods.pop()

    def renew(self) -> None:
        """Before work whose processes are to be seen loading what earlier ones loaded too."""
        try:
            self.watch.renew()
        except OSError:
            self.credit(Opened(lost_events=True))

    def end_start(self) -> None:
        self.credit()
        self._periods[0] = None

    def credit(self, elsewhere: Opened | None = None) -> None:
        """Gives the present periods what has been opened so far, here and `elsewhere`."""
        opened = self.watch.take()
        opened.add(elsewhere or Opened())
        self._imported, imported = set(), self._imported
        opened.modules |= imported
        if len(sys.modules) != len(self._loaded):
            loaded, self._loaded = self._loaded, set(sys.modules)
            opened.loaded_here = {name for name in self._loaded - loaded if "." not in name}
        self.written |= opened.written
        opened.files &= self.project.files
        for period in reversed(self._periods):
            if period is None or opened == Opened():
                break
            self._opened[period].add(opened)

    def own_reach(self, test: TestParts, *, with_imports: bool = True) -> Reach:
        """What the test reaches whichever other tests run, and no more."""
        periods = {test.period}
        if with_imports:
            periods |= {START, Period(test.period.file), *map(Period, test.shared)}
        seen = [self._opened[period].loaded_here for period in periods & self._opened.keys()]
        return replace(self._reach(test, periods), modules=set().union(*seen))

    def whole_reach(self, test: TestParts, sources: Collection[Path] = ()) -> Reach:
        """Also what others opened and may have kept for it, in a fixture or in a module's cache.

        `sources` are further files that it imports.
        """
        assert test.period.file
        own = self.graph.closure([test.period.file, *test.shared, *sources])
        # Every test has the conftests, and what their fixtures opened is known by the fixture.
        modules = {file for file in own.files - set(test.shared) if _size(file)}
        periods = {START, test.period, *map(Period, test.shared)}
        periods |= {Period(name=fixture) for fixture in test.fixtures}
        related = set()
        for period in list(self._opened):
            other = self.graph.closure([period.file] if period.file else [])
            if other.files & modules:
                periods.add(period)
            elif other.packages & own.packages - {"pytest"}:
                related.add(period)
        reach = self._reach(test, periods, sources)
        # A library's own optional imports show only where it is first loaded.
        for period in related:
            reach.modules |= {name.partition(".")[0] for name in self._opened[period].modules}
        if self._loaded_early & reach.files:
            # What they read as they were imported is not known, so any data may be theirs.
            unseen = {path for path in self.project.tracked if path.suffix not in (".py", *PROSE)}
            reach.files |= unseen & self.project.files
        return reach

    def _reach(self, test: TestParts, periods: set[Period], more: Collection[Path] = ()) -> Reach:
        assert test.period.file
        stated = self.graph.closure([test.period.file, *test.shared, *more])
        of_tests = self.graph.closure(self._collected).files
        opened, listed_in_imports = Opened(), set()
        for period in periods & self._opened.keys():
            seen = self._opened[period]
            # The modules of other tests are theirs, unless this one opened them as it ran.
            files = seen.files if period == test.period else seen.files - of_tests
            folders = seen.folders if period.name else set()
            opened.add(replace(seen, files=files, folders=folders))
            listed_in_imports |= seen.folders
        if opened.lost_events:
            raise RaytrainError("inotify could not report all that was opened")
        by_name = {name for name in opened.modules if not self._is_of_the_tests(name)}
        imported = self.graph.closure(opened.files - self.written, by_name)
        found = (imported.files - stated.files) & self.project.files
        # pytest lists folders while it collects, so those count only if they gave a file.
        opened.folders |= listed_in_imports & {folder for file in found for folder in file.parents}
        # A file that the run wrote is an output, unless git tracks it.
        files = found | stated.files | (opened.files & self.project.tracked.keys())
        named = stated.packages | self.graph.closure(found).packages
        modules = {name.partition(".")[0] for name in opened.modules}
        return Reach(files & self.project.files, found, opened.folders, modules, named)

    def _is_of_the_tests(self, module: str) -> bool:
        """pytest imports every test module, and every conftest, by its name."""
        file = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
        if not isinstance(file, str) or "/site-packages/" in file:
            return False
        return Path(file).resolve() in self._collected

    def _note_import(self, name: str, package: str | None = None, level: int = 0) -> ModuleType:
        module: ModuleType = self._import(name, package, level)
        self._imported.add(getattr(module, "__dict__", {}).get("__name__", name))
        return module

    def _loaded_files(self) -> set[Path]:
        files = [getattr(module, "__dict__", {}).get("__file__") for module in sys.modules.values()]
        names = {path.name for path in self.project.files}
        paths = [Path(file) for file in files if isinstance(file, str)]
        return {path.resolve() for path in paths if path.name in names} & self.project.files


def _size(file: Path) -> int:
    return file.stat().st_size if file.exists() else 0
