"""Noticing where the other side uses today's version of something that changed.

Such a side has compared nothing. It may have opened a changed file in the working tree, or used a
file that git does not have and that may be made from a changed one.
"""

import os
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib.util import cache_from_source
from pathlib import Path

from pytest_raytrain.compare.trees.checkout import Copy
from pytest_raytrain.inputs import inotify
from pytest_raytrain.process.user_code import is_environment
from pytest_raytrain.report import inputs as words

# No work is made from these: the stamps of a build, the state of tools, and private settings.
_OF_TOOLS = ["_version.py", "version.py", "__version__.py", "*.egg-info", "*.dist-info", ".git"]
_OF_TOOLS += [".*_cache", ".hypothesis", ".benchmarks", ".coverage*", "node_modules", ".env"]
# No test knows of this file, so only what reads the whole copy opens it, as Ray's upload does.
_DECOY = ".raytrain-unread"
# A process that has been told to stop may still be in the midst of opening a file.
_SETTLING_S = 0.005
_MOST_SETTLINGS = 20


@dataclass(frozen=True)
class TodaysFiles:
    top: Path
    copy: Copy
    changed: Sequence[str]
    """The names of the files in which the two trees differ."""
    sources: Sequence[str]
    """The changed files that always count. Anything that git lacks may be made from these."""
    pin_files: Collection[str]
    compiled: Sequence[Path]
    """The compiled modules that an install of the project has put among the libraries."""
    is_prepared: bool

    def changed_places(self) -> Iterator[tuple[Path, str]]:
        for name in self.changed:
            yield self.top / name, name
            if name.endswith(".py"):
                yield Path(cache_from_source(str(self.top / name))), name

    def own_places(self) -> Iterator[tuple[Path, str]]:
        """Yields the other side's own versions of the sources."""
        if self.sources and self.copy.lent:
            (self.copy.tree / _DECOY).touch()
            yield from ((self.copy.tree / name, name) for name in (*self.sources, _DECOY))

    def lent_places(self) -> Iterator[tuple[Path, str]]:
        """Yields what git cannot give the other side, if a source differs."""
        if self.sources:
            paths = [*self.compiled, *(path for lent in self.copy.lent for path in _within(lent))]
            yield from ((path, str(path)) for path in paths)

    def is_still_todays(self, path: Path) -> bool:
        """Returns whether a lent file has the time of its original, and so was not built again."""
        if not path.is_relative_to(self.copy.tree):
            return True
        original = self.top / path.relative_to(self.copy.tree)
        is_there = path.exists() and original.exists()
        return is_there and path.stat().st_mtime_ns == original.stat().st_mtime_ns


def _within(path: Path) -> Iterator[Path]:
    """Yields the path, its folders, and its links, whose targets the kernel reports apart."""
    if is_environment(path) or any(map(path.match, _OF_TOOLS)):
        return
    yield path
    if not (path.is_dir() and os.access(path, os.R_OK)):
        return
    with os.scandir(path) as entries:
        for entry in entries:
            if entry.is_symlink():  # It is not followed any further, as it may lead in a circle.
                yield Path(entry)
            elif entry.is_dir():
                yield from _within(Path(entry))


class _Reads:
    """Notes what is read at some places, in a queue of its own that no other's flood can fill."""

    def __init__(self, places: Iterable[tuple[Path, str]], *, by_file: bool = False) -> None:
        """Each place comes with a name. With `by_file`, each file of a folder gets its own."""
        self.by_other: set[str] = set()
        self.by_either: set[str] = set()
        self.is_complete = True
        self._written: set[str] = set()
        self._names: dict[int, list[str]] = defaultdict(list)
        self._by_file = by_file
        self._inotify: inotify.Inotify | None = None
        try:
            for path, name in places:
                self._inotify = self._inotify or inotify.Inotify()
                if watch := self._inotify.watch(str(path), inotify.OPEN | inotify.WRITING):
                    self._names[watch].append(name)
        except OSError:
            self.is_complete = False

    def take(self, *, by_other: bool) -> bool:
        """Returns whether anything was opened since the last call."""
        opened = set()
        for watch, mask, file in self._inotify.events() if self._inotify else ():
            places = self._names.get(watch, ())
            names = {f"{name}/{file}" if file and self._by_file else name for name in places}
            if mask & inotify.WRITING:
                self._written |= names
            elif mask == inotify.OPEN:
                opened |= names
            elif mask & inotify.OVERFLOW and by_other:
                self.is_complete = False
        self.by_either |= opened
        if by_other:  # What a side writes is its output.
            self.by_other = (self.by_other | opened) - self._written
        return bool(opened)

    def close(self) -> None:
        if self._inotify:
            self._inotify.close()


class TodaysWatch:
    """The kernel names no process, so the sides start and measure one at a time.

    Whatever is opened while only the other side runs is then that side's doing.
    """

    def __init__(self, files: TodaysFiles) -> None:
        self._files = files
        self._changed, self._own = _Reads(files.changed_places()), _Reads(files.own_places())
        self._lent = _Reads(files.lent_places(), by_file=True)
        self._all = self._changed, self._own, self._lent

    def pass_over(self) -> None:
        """Sets aside what has been opened so far, as our side may have done that."""
        for _ in range(_MOST_SETTLINGS):
            were_opened = [reads.take(by_other=False) for reads in self._all]
            if not any(were_opened):
                return
            time.sleep(_SETTLING_S)

    def blame_the_other_side(self) -> None:
        for reads in self._all:
            reads.take(by_other=True)

    def uncompared(self) -> dict[str, str]:
        """Returns the names of the files that spoil the comparison, each with the reason.

        A side keeps what it has read, so this holds for all of its later tests too.
        """
        files, tree = self._files, self._files.copy.tree
        reasons = dict.fromkeys(sorted(self._changed.by_other), words.OPENED_HERE)
        unread = [] if files.is_prepared else list(filter(self._is_unread, files.sources))
        for path in map(Path, sorted(self._lent.by_other)):
            name = str(path.relative_to(tree)) if path.is_relative_to(tree) else path.name
            if ".so" in path.suffixes and files.is_still_todays(path):
                reasons[name] = words.may_be_made_from(files.sources, files.is_prepared)
            elif unread:
                reasons[name] = words.may_be_made_from(unread, is_prepared=False)
        if not reasons and (
            not self._changed.is_complete or (unread and not self._lent.is_complete)
        ):
            reasons[words.UNWATCHED_FILES] = words.UNWATCHED
        return reasons

    def close(self) -> None:
        for reads in self._all:
            reads.close()

    def _is_unread(self, source: str) -> bool:
        """A file that the test reads by itself, or that pins packages, acts without being built."""
        if source in self._files.pin_files:
            return False
        if _DECOY in self._own.by_other:
            return True
        is_there = (self._files.copy.tree / source).exists()
        return source not in (self._own.by_other if is_there else self._changed.by_either)
