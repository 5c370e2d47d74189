"""The project's files as they are now, in git or outside it, and the ids of their contents."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property, partial
from pathlib import Path

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.inputs.counting import Entries, Entry, FileRules
from pytest_raytrain.process.git import LINK, SUBMODULE, ask_git, blob_ids, ls_files
from pytest_raytrain.process.user_code import PACKAGE_FOLDERS, PLUGIN, is_environment, is_own

_NOT_OURS = {"__pycache__", "node_modules", *PACKAGE_FOLDERS}
_MOST_FILES_OUTSIDE_GIT = 50_000
_list_in_git = partial(ls_files, timeout_s=30)


def plugin_in(top: Path) -> Path:
    """Returns where this repository would hold the plugin's source, however that is installed."""
    return PLUGIN if is_own(PLUGIN, top) else top / PLUGIN.name


class Project:
    """The files that can count for a test.

    In git those are the tracked ones, and the Python that is not ignored. Names are from `top`.
    """

    def __init__(
        self,
        folder: Path,
        unrelated: Collection[str] = (),
        reports: Iterable[Path] = (),
        baselines: Path | None = None,
    ) -> None:
        self.root = folder.resolve()
        top = top_of_repository(self.root)
        self.top, self.in_git = top or self.root, top is not None
        plugin = plugin_in(self.top)
        self.rules = FileRules(
            root=self.name_of(self.root),
            unrelated=unrelated,
            reports={self.name_of(report.resolve()) for report in reports},
            baselines=self.name_of(baselines.resolve()) if baselines else None,
            plugin=self.name_of(plugin) if (plugin / "__init__.py").exists() else None,
        )
        self.entries: dict[str, Entry] = {}
        """Outside git this stays empty, as a file is read only once a test has reached it."""
        self.untracked_data: set[Path] = set()
        """The files that git neither tracks nor ignores, and that are not Python."""
        if self.in_git:
            self._add_repository(self.top)
            names = list(self.entries)
        else:
            listing = _list_outside_git(self.top)
            names = [self.name_of(Path(path, name)) for path in listing for name in listing[path]]
        self.files = {self.top / name for name in names if not self.rules.never_counts(name)}

    def name_of(self, path: Path) -> str:
        return os.path.relpath(path, self.top)

    def always_counts(self, path: Path) -> bool:
        return self.always_counts_in(self.name_of(path), {})

    def always_counts_in(self, name: str, theirs: Entries) -> bool:
        """Returns whether this tree's version of the file always counts, or the other tree's."""
        versions = (entries[name] for entries in (self.entries, theirs) if name in entries)
        return any(self.rules.always_counts(name, entry) for entry in versions)

    def differing_from(self, theirs: Entries) -> list[str]:
        """Returns the names of the files that the other tree has otherwise, or that one lacks."""
        names = {name for name, _ in self.entries.items() ^ theirs.items()}
        return sorted(name for name in names if not self.rules.never_counts(name))

    def blob_of(self, path: Path) -> str | None:
        """Returns the id that the file has in git, or would have, or None if it is not there."""
        if self.in_git:
            entry = self.entries.get(self.name_of(path))
            return entry.blob if entry else None
        if path.is_symlink():
            return _link_entry(path).blob
        return _blob_id(path.read_bytes()) if path.is_file() else None

    def ending_with(self, relative: Path) -> list[Path]:
        """Returns the files of which this path may be a copy, as in an install or on a node."""
        namesakes = self._by_name.get(relative.name, ())
        return [path for path in namesakes if path.parts[-len(relative.parts) :] == relative.parts]

    def has_any(self, modules: Iterable[str]) -> bool:
        """Returns whether the project has a module or a folder of one of these names."""
        return any(
            name in self._folder_names or f"{name}.py" in self._by_name for name in set(modules)
        )

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        files: dict[str, list[Path]] = {}
        for path in self.files:
            files.setdefault(path.name, []).append(path)
        return files

    @cached_property
    def _folder_names(self) -> set[str]:
        return {name for folder in {path.parent for path in self.files} for name in folder.parts}

    def _add_repository(self, folder: Path) -> None:
        """Adds the files of the repository or submodule whose top is `folder`."""
        prefix = "" if folder == self.top else f"{self.name_of(folder)}/"
        modified = set(_list_in_git(folder, "--modified"))
        for line in _list_in_git(folder, "--stage"):
            fields, _, name = line.partition("\t")
            mode, blob, _ = fields.split()
            if mode == SUBMODULE and (folder / name / ".git").exists():
                self._add_repository(folder / name)
            elif name not in modified:
                self.entries[prefix + name] = Entry(blob, is_link=mode == LINK)
        untracked = set(_untracked_files(folder))
        modules = {path for path in untracked if path.suffix == ".py"}
        self.untracked_data |= {
            path for path in untracked - modules if not self.rules.never_counts(self.name_of(path))
        }
        unknown = [*map(folder.joinpath, modified), *modules]
        links = {path for path in unknown if path.is_symlink()}
        self.entries |= {self.name_of(path): _link_entry(path) for path in links}
        # Git knows which line endings and filters this checkout has.
        files = [path for path in unknown if path.is_file() and path not in links]
        blobs = blob_ids(folder, list(map(str, files)))
        self.entries.update(zip(map(self.name_of, files), map(Entry, blobs), strict=True))


def quick_listing(folder: Path) -> dict[str, list[str]]:
    """Returns the names of the project's files, by folder.

    Every pytest run may pay for this, so in git it reads only the index, and no untracked file.
    """
    top = top_of_repository(folder.resolve())
    if top is None:
        return _list_outside_git(folder.resolve())
    listing = defaultdict(list)
    for tracked in _list_in_git(top, "--recurse-submodules"):
        parent, _, name = f"{top}/{tracked}".rpartition("/")
        listing[parent].append(name)
    return listing


def walk(folder: Path, endings: tuple[str, ...] = ("",)) -> Iterator[Path]:
    """Yields its files with such endings, but none of hidden folders, caches and environments."""
    for parent, names in _walk_folders(folder):
        yield from (Path(parent, name) for name in sorted(names) if name.endswith(endings))


def _walk_folders(folder: Path) -> Iterator[tuple[str, list[str]]]:
    """Yields each folder that `walk` searches, with the names of its files."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if _is_searched(Path(parent, name)))
        yield parent, names


def _is_searched(path: Path) -> bool:
    return not (path.name.startswith(".") or path.name in _NOT_OURS or is_environment(path))


def top_of_repository(folder: Path) -> Path | None:
    """Returns None outside git, and for a project that git ignores as a whole."""
    answer = ask_git(folder, "rev-parse", "--show-toplevel")
    if answer is None:
        return None
    top = Path(answer.strip()).resolve()
    is_ignored = folder != top and ask_git(top, "check-ignore", "--", str(folder))
    return None if is_ignored else top


def _untracked_files(folder: Path) -> Iterator[Path]:
    excluded = [f"--exclude={name}" for name in sorted(_NOT_OURS)]
    for name in _list_in_git(folder, "--others", "--exclude-standard", *excluded):
        # Git lists a repository inside this one as a folder.
        paths = walk(folder / name) if name.endswith("/") else [folder / name]
        yield from (path for path in paths if is_own(path, folder))


def _list_outside_git(top: Path) -> dict[str, list[str]]:
    listing, count = {}, 0
    for parent, names in _walk_folders(top):
        # A file such as .env may be secret, and a short secret can be found from its id.
        listing[parent] = [name for name in names if not name.startswith(".")]
        count += len(names)
        if count > _MOST_FILES_OUTSIDE_GIT:
            raise RaytrainError(
                f"the project is outside git, and has over {_MOST_FILES_OUTSIDE_GIT:,} files"
            )
    return listing


def _link_entry(path: Path) -> Entry:
    return Entry(_blob_id(os.fsencode(path.readlink())), is_link=True)


def _blob_id(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%s" % (len(content), content), usedforsecurity=False).hexdigest()
