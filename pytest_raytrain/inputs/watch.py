"""What any process of this machine opens in the project.

The kernel tells, so this sees workers, a DataLoader's processes and native code alike. An audit
hook would see only Python in one process, and would slow every call of `id` and the like.
"""

import contextlib
import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from importlib.util import cache_from_source
from pathlib import Path

from pytest_raytrain.inputs import inotify

_DRAIN_S = 0.05
# Each report costs a few microseconds, so a folder that has given this many is no longer asked.
_MOST_REPORTS = 1000


@dataclass
class Opened:
    files: set[Path] = field(default_factory=set)
    """A module's bytecode stands for its source."""
    written: set[Path] = field(default_factory=set)
    lost_events: bool = False

    def add(self, other: "Opened") -> None:
        self.files |= other.files
        self.written |= other.written
        self.lost_events |= other.lost_events


def by_folder(files: Iterable[Path]) -> dict[str, list[str]]:
    listing = defaultdict(list)
    for file in files:
        listing[str(file.parent)].append(file.name)
    return listing


class OpenWatch:
    """Until `close`, a thread keeps the kernel's queue from overflowing."""

    def __init__(self, listing: Mapping[str, Iterable[str]]) -> None:
        """`listing` has the names of the files to watch, by folder."""
        self._inotify = inotify.Inotify()
        self._events: set[inotify.Event] = set()
        self._lock, self._closed = threading.Lock(), threading.Event()
        # These three hold what each watch is of: a folder, the bytecode of one, or a single file.
        self._folders: dict[int, str] = {}
        self._sources: dict[int, str] = {}
        self._files: dict[int, Path] = {}
        self._reports = Counter[int]()
        self._names: dict[str, set[str]] = defaultdict(set)
        self._unwatched_sources: set[str] = set()
        self._drainer = threading.Thread(target=self._keep_draining, name="raytrain-inputs")
        self._drainer.daemon = True
        self._drainer.start()
        try:
            self.add(listing)
        except OSError:
            self.close()
            raise

    def add(self, listing: Mapping[str, Iterable[str]]) -> None:
        with self._lock:
            for folder, names in listing.items():
                self._names[folder].update(names)
                if watch := self._inotify.watch(folder, inotify.OPEN | inotify.WRITING):
                    self._folders[watch] = folder
                if any(name.endswith(".py") for name in self._names[folder]):
                    self._unwatched_sources.add(folder)
        self.watch_new_bytecode()

    def watch_new_bytecode(self) -> None:
        """Watches new folders of bytecode, as an import opens only that once it exists."""
        for folder in list(self._unwatched_sources):
            bytecode = cache_from_source(f"{folder}/module.py").rpartition("/")[0]
            if watch := self._inotify.watch(bytecode, inotify.OPEN):
                self._sources[watch] = folder
                self._unwatched_sources.remove(folder)

    def take(self) -> Opened:
        """Returns what has been opened since the last call."""
        self._drain()
        with self._lock:
            events, self._events = self._events, set()
            for watch in filter(self._is_busy, self._reports):
                self._inotify.watch(self._folders[watch], inotify.OPEN | inotify.WRITING)
            self._reports.clear()
        opened = Opened()
        for watch, mask, name in events:
            if mask & inotify.OVERFLOW:
                opened.lost_events = True
            elif file := self._files.pop(watch, None):
                opened.files.add(file)
            elif watch in self._sources and ".pyc" in name:
                opened.files.add(Path(self._sources[watch], f"{name.partition('.')[0]}.py"))
            elif watch in self._folders and mask & inotify.WRITING:
                opened.written.add(Path(self._folders[watch], name))
            elif watch in self._folders and mask == inotify.OPEN:
                opened.files.add(Path(self._folders[watch], name))
        return opened

    def close(self) -> None:
        self._closed.set()
        self._drainer.join()
        self._inotify.close()

    def _keep_draining(self) -> None:
        while not self._closed.wait(_DRAIN_S):
            self._drain()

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

    def _watch_each_file_once(self, folder: str) -> None:
        for name in self._names[folder]:
            mask = inotify.OPEN | inotify.ONE_SHOT | inotify.DONT_FOLLOW
            if watch := self._inotify.watch(f"{folder}/{name}", mask):
                self._files[watch] = Path(folder, name)
        self._inotify.watch(folder, inotify.WRITING)
