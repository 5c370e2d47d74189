"""Which of the project's files a test has reached.

This only adds to the files that always count, and so decides on Python, prose and unrelated files.
"""

import contextlib
import sys
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import ModuleType

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.inputs.imports import ImportGraph
from pytest_raytrain.inputs.project import Project, quick_listing
from pytest_raytrain.inputs.watch import Opened, OpenWatch, by_folder
from pytest_raytrain.process.user_code import loaded_modules


@dataclass(frozen=True)
class Reach:
    files: set[Path]
    """All that the test may have used, also through what another test loaded and kept."""
    own_files: set[Path]
    """The files that it reaches whichever other tests run."""
    untracked_data: set[Path]
    """What it may have read and cannot count, as git neither tracks nor ignores it."""
    outside_modules: set[str]
    """The top-level modules that its imports name, and that are no library's or the project's."""


class Recorder:
    """Watches until `close`. Making one raises OSError or RaytrainError if it cannot watch."""

    def __init__(self, folder: Path, read_project: Callable[[], Project]) -> None:
        self.collected: set[Path] = set()
        """The files that pytest imports by itself: those of tests, and conftests."""
        self._read_project = read_project
        listing = quick_listing(folder)
        self._watch, self._first_folders = OpenWatch(listing), set(listing)
        self._in_run = Opened()
        self._in_test: Opened | None = None
        self._is_recording = True
        self._imported_by_name: set[str] = set()
        # `import_module` calls this. A module that is loaded already opens no file.
        self._machinery = vars(sys.modules["importlib._bootstrap"])
        self._import = self._machinery["_gcd_import"]
        self._machinery["_gcd_import"] = self._note_import

    def close(self) -> None:
        self._machinery["_gcd_import"] = self._import
        self._watch.close()

    @cached_property
    def project(self) -> Project:
        """Git looks at every file for this, so it is read only for a measured test."""
        with self.recording(on=False):
            project = self._read_project()
            self._watch.add(by_folder(project.files))
        return project

    @contextlib.contextmanager
    def recording(self, *, on: bool) -> Iterator[None]:
        was_on = self._is_recording
        self.switch(on=on)
        try:
            yield
        finally:
            self.switch(on=was_on)

    def switch(self, *, on: bool) -> None:
        self.note(self._watch.take())
        self._is_recording = on

    def begin_test(self) -> None:
        self._in_test = Opened()

    def watch_new_bytecode(self) -> None:
        try:
            self._watch.watch_new_bytecode()
        except OSError:
            self._in_run.lost_events = True

    def note(self, opened: Opened) -> None:
        if self._is_recording:
            self._in_run.add(opened)
        if self._is_recording and self._in_test:
            self._in_test.add(opened)

    def reach(self, imported: Collection[Path], sources: Collection[Path]) -> Reach:
        """Returns what the present test has reached so far.

        pytest has `imported` those files for it. An install of the project was made of `sources`.
        """
        project, graph, in_run = self.project, self._graph, self._in_run
        if in_run.lost_events:
            raise RaytrainError("inotify could not report all that was opened")
        stated = graph.closure(imported)
        in_test = self._in_test.files & project.files if self._in_test else set()
        loaded = {name: file.resolve() for name, file in loaded_modules().items()}
        # The imports of other tests explain their modules, unless this test opened those as it ran.
        unexplained = (in_run.files | set(loaded.values())) & project.files
        unexplained -= graph.closure(self.collected).files
        by_name = [
            name for name in list(self._imported_by_name) if loaded.get(name) not in self.collected
        ]
        whole = graph.closure([*imported, *sources, *in_test, *unexplained], by_name)
        files = whole.files & project.files
        if edited := sorted(file for file in files & in_run.written if file.suffix == ".py"):
            raise RaytrainError(f"{project.name_of(edited[0])} was written during the run")
        read = {*imported, *in_run.files} - in_run.written
        return Reach(
            files=files,
            own_files=(stated.files | in_test) & project.files,
            untracked_data={
                path
                for path in project.untracked_data
                if path in read or str(path.parent) not in self._first_folders
            },
            outside_modules=whole.outside_modules,
        )

    @cached_property
    def _graph(self) -> ImportGraph:
        return ImportGraph(self.project)

    def _note_import(self, name: str, package: str | None = None, level: int = 0) -> ModuleType:
        module: ModuleType = self._import(name, package, level)
        if self._is_recording:
            self._imported_by_name.add(getattr(module, "__dict__", {}).get("__name__", name))
        return module
