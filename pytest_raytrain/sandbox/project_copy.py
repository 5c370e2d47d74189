"""A copy of the project's files as they are now, in which a script may do what it likes."""

import os
import shutil
from collections import deque
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path

from pytest_raytrain.process.user_code import is_environment
from pytest_raytrain.sandbox.copier import MOST_FILES, Copier

# The project is copied for each run of a script, so that must stay quick. What exceeds the limits
# is linked, and can be read but not written. Files nearer to the top are copied first.
_TOTAL_ENTRIES = 20_000


class ProjectCopy:
    def __init__(
        self, project: Path, parent: Path, needed: Collection[Path], linked: Collection[Path]
    ) -> None:
        """Describes a copy in the folder `parent`, which `renew` makes.

        What is `needed` is copied whatever the limits. What is `linked` stays the real thing.
        """
        self.project, self.top = project, parent / (project.name or "root")
        self._parent = parent
        self._linked = {path for path in linked if project in path.parents}
        self._needed = {folder for path in needed for folder in (path, *path.parents)}
        self._needed |= {folder for path in self._linked for folder in path.parents}
        self._copied: dict[Path, tuple[int, int]] = {}
        """The size and the time of change of each file that was copied."""

    @property
    def files(self) -> Collection[Path]:
        return self._copied.keys()

    def inside(self, path: Path) -> Path:
        """Returns the copy's own version of a path, or the path itself where there is none."""
        return path if any(map(path.is_relative_to, self._linked)) else self._twin(path)

    def at_home(self, text: str) -> str:
        """Makes the text speak of the project where it speaks of the copy."""
        return text.replace(f"{self.top}/", f"{self.project}/".replace("//", "/"))

    def renew(self) -> None:
        """Copies the project afresh. A needed folder is only emptied, as a process may be in it."""
        self.top.mkdir(parents=True, exist_ok=True)
        self._empty(self._parent)
        self._copied.clear()
        self._copier, self._entries_left = Copier(), _TOTAL_ENTRIES
        # These are for a script that reads `../data`.
        for sibling in _entries(self.project.parent, MOST_FILES) or ():
            if sibling.name != self.top.name:
                (self._parent / sibling.name).symlink_to(sibling)
        waiting = deque([self.project])
        while waiting:
            waiting.extend(self._copy_folder(waiting.popleft()))

    def keep_only_what_was_written(self) -> int:
        """Returns the number of files that are kept."""
        written = 0
        for folder, subfolders, names in os.walk(self._parent, topdown=False):
            for path in (Path(folder, name) for name in [*names, *subfolders]):
                if path.is_symlink() or "__pycache__" in path.parts[-2:-1]:
                    path.unlink()
                elif path.is_dir():
                    if not any(path.iterdir()):
                        path.rmdir()
                elif self._copied.get(path) == _stamp(path):
                    path.unlink()
                else:
                    written += 1
        return written

    def _twin(self, path: Path) -> Path:
        if not path.is_relative_to(self.project):
            return path
        return self.top / path.relative_to(self.project)

    def _empty(self, folder: Path) -> None:
        kept = {self._twin(path) for path in self._needed}
        for path in folder.iterdir():
            if path.is_symlink() or not path.is_dir():
                path.unlink()
            elif path in kept:
                self._empty(path)
            else:
                shutil.rmtree(path)

    def _copy_folder(self, folder: Path) -> Iterator[Path]:
        """Yields the folders in it that have yet to be copied."""
        is_needed, twin = folder in self._needed, self._twin(folder)
        entries = _entries(folder, None if is_needed else min(MOST_FILES, self._entries_left))
        if entries is None or (is_environment(folder) and not is_needed):
            twin.symlink_to(folder)
            return
        twin.mkdir(exist_ok=True)
        self._entries_left = max(0, self._entries_left - len(entries))
        for path in entries:
            if path.is_symlink():
                self._twin(path).symlink_to(self._twin(Path(os.path.realpath(path))))
            elif path in self._linked or path.name == ".git" or self._parent.is_relative_to(path):
                self._twin(path).symlink_to(path)
            elif not path.is_dir():
                self._copy_file(path)
            elif path.name != "__pycache__":
                yield path

    def _copy_file(self, path: Path) -> None:
        twin = self._twin(path)
        if self._copier.copy(path, twin, at_any_size=path in self._needed):
            self._copied[twin] = _stamp(twin)
        else:
            twin.symlink_to(path)


def _entries(folder: Path, most: int | None) -> list[Path] | None:
    """Returns None for a folder that has more than `most`, or that cannot be listed."""
    try:
        with os.scandir(folder) as listing:
            paths = [Path(entry) for entry in islice(listing, None if most is None else most + 1)]
    except OSError:
        return None
    return None if most is not None and len(paths) > most else sorted(paths)


def _stamp(file: Path) -> tuple[int, int]:
    status = file.stat()
    return status.st_size, status.st_ctime_ns


class NoCopy(ProjectCopy):
    """The project itself, for a script that may write all of it."""

    def __init__(self, project: Path) -> None:
        super().__init__(project, project.parent, needed=[], linked=[])

    def renew(self) -> None: ...

    def keep_only_what_was_written(self) -> int:
        return 0
