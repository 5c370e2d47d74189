"""What any process of this machine opens in the project, and which libraries it loads.

The kernel tells, so this sees workers, a DataLoader's processes and native code alike. An audit
hook would see only Python in one process, and would slow every call of `id` and the like.
"""

import contextlib
import os
import threading
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from importlib.util import cache_from_source
from pathlib import Path

from pytest_raytrain.inputs import inotify

_WRITING = inotify.MODIFY | inotify.CREATE | inotify.MOVED_TO
_DRAIN_S = 0.05
# Each report costs a few microseconds, so a folder that has given this many is no longer asked.
_MOST_REPORTS = 1000


@dataclass
class Opened:
    files: set[Path] = field(default_factory=set)
    """A module's bytecode stands for its source."""
    folders: set[Path] = field(default_factory=set)
    """Opening a folder is listing it."""
    written: set[Path] = field(default_factory=set)
    modules: set[str] = field(default_factory=set)
    """The top-level modules of libraries, and whatever else was imported by its name."""
    loaded_here: set[str] = field(default_factory=set)
    """The top-level modules that this process loaded, as the others may be any program's."""
    lost_events: bool = False

    def add(self, other: "Opened") -> None:
        self.files |= other.files
        self.folders |= other.folders
        self.written |= other.written
        self.modules |= other.modules
        self.loaded_here |= other.loaded_here
        self.lost_events |= other.lost_events


class OpenWatch:
    def __init__(self, files: Collection[Path], folders: Iterable[Path], sites: Iterable[Path]):
        """`files` lie in `folders`, and `sites` are the folders of the installed libraries."""
        self._inotify = inotify.Inotify()
        self._events: set[inotify.Event] = set()
        self._lock = threading.Lock()
        self._folders: dict[int, Path] = {}
        self._sources: dict[int, Path] = {}
        self._files: dict[int, Path] = {}
        self._libraries: dict[int, tuple[str, str]] = {}
        """These four are by the number of a watch. The second is for folders of bytecode."""
        self._reports = Counter[int]()
        self._by_folder: dict[Path, list[Path]] = defaultdict(list)
        for file in files:
            self._by_folder[file.parent].append(file)
        self._unwatched_sources = {file.parent for file in files if file.suffix == ".py"}
        self._unwatched_libraries = {pair for site in sites for pair in _library_paths(site)}
        try:
            for folder in folders:
                if watch := self._inotify.watch(str(folder), inotify.OPEN | _WRITING):
                    self._folders[watch] = folder
            self.renew()
        except OSError:
            self.close()
            raise

    def renew(self) -> None:
        """Watches the bytecode that has appeared, and again the libraries that were seen."""
        for folder in list(self._unwatched_sources):
            if watch := self._inotify.watch(_bytecode_folder(str(folder)), inotify.OPEN):
                self._sources[watch] = folder
                self._unwatched_sources.remove(folder)
        for module, path in list(self._unwatched_libraries):
            # One event says enough, and each new worker would otherwise bring thousands.
            if watch := self._inotify.watch(path, inotify.OPEN | inotify.ONE_SHOT):
                self._libraries[watch] = module, path
                self._unwatched_libraries.remove((module, path))

    def take(self) -> Opened:
        """What has been opened since the last call."""
        self._drain()
        with self._lock:
            events, self._events = self._events, set()
            busy = [self._folders[watch] for watch in self._reports if self._is_busy(watch)]
            self._reports.clear()
            for folder in busy:
                self._inotify.watch(str(folder), inotify.OPEN | _WRITING)
        opened = Opened(folders=set(busy))  # Nothing would have shown that it was listed.
        for watch, mask, padded_name in events:
            name = os.fsdecode(padded_name.rstrip(b"\0"))
            if mask & inotify.OVERFLOW:
                opened.lost_events = True
            elif library := self._libraries.pop(watch, None):
                opened.modules.add(library[0])
                self._unwatched_libraries.add(library)
            elif file := self._files.pop(watch, None):
                opened.files.add(file)
            elif watch in self._sources and ".pyc" in name:
                opened.files.add(self._sources[watch] / f"{name.partition('.')[0]}.py")
            elif watch in self._folders and mask & _WRITING:
                opened.written.add(self._folders[watch] / name)
            elif watch in self._folders and mask & inotify.OPEN:
                kind = opened.folders if mask & inotify.IS_FOLDER else opened.files
                kind.add(self._folders[watch] / name)
        return opened

    @contextlib.contextmanager
    def draining(self) -> Iterator[None]:
        """Meanwhile a thread keeps the kernel's queue from overflowing."""
        done = threading.Event()

        def drain() -> None:
            while not done.wait(_DRAIN_S):
                self._drain()

        thread = threading.Thread(target=drain, name="raytrain-inputs", daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def close(self) -> None:
        self._inotify.close()

    def _drain(self) -> None:
        with self._lock:
            events = list(self._inotify.events())
            self._events.update(events)
            watches = Counter(watch for watch, mask, _ in events if mask & inotify.OPEN)
            calm = [watch for watch in watches if not self._is_busy(watch)]
            self._reports += watches
            for watch in filter(self._is_busy, calm):
                with contextlib.suppress(OSError):  # Without room for that, it goes on as it is.
                    self._watch_each_file_once(self._folders[watch])

    def _is_busy(self, watch: int) -> bool:
        return watch in self._folders and self._reports[watch] > _MOST_REPORTS

    def _watch_each_file_once(self, folder: Path) -> None:
        for file in self._by_folder[folder]:
            if watch := self._inotify.watch(str(file), inotify.OPEN | inotify.ONE_SHOT):
                self._files[watch] = file
        self._inotify.watch(str(folder), _WRITING)


def _bytecode_folder(folder: str) -> str:
    return cache_from_source(f"{folder}/module.py").rpartition("/")[0]


def _library_paths(site: Path) -> Iterator[tuple[str, str]]:
    """Each top-level module, with the paths of which an import of it opens at least one."""
    with os.scandir(site) as entries:
        for entry in entries:
            module = entry.name.partition(".")[0]
            if entry.name.endswith((".py", ".so")):
                yield from ((module, entry.path), (module, cache_from_source(entry.path)))
            elif entry.name.isidentifier() and entry.name != "__pycache__":
                yield from ((module, entry.path), (module, _bytecode_folder(entry.path)))
