"""The project's files that can be inputs, in git or outside it, and their contents' ids."""

import hashlib
import itertools
import os
import sys
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from pathlib import Path

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.process.git import SUBMODULE, blob_ids, git

PLUGIN = Path(__file__).resolve().parents[1]
CODE, PROSE = (".py", ".so"), (".md", ".rst")
_PREFIXES = {Path(prefix).resolve() for prefix in (sys.prefix, sys.base_prefix)}
_NOT_OURS = {"__pycache__", "node_modules", "site-packages", "dist-packages"}
# A build writes these anew for every commit.
_VERSION_STAMPS = {"_version.py", "version.py", "__version__.py"}
# An ignored folder may hold a whole dataset, so only this much of it is searched for code.
_MOST_IGNORED_FILES = 2000
_MOST_FILES_OUTSIDE_GIT = 50_000
_GIT_TIMEOUT_S = 30


def is_own(path: Path, root: Path) -> bool:
    """A virtual environment often lies inside the project."""
    if not path.is_relative_to(root) or {"site-packages", "dist-packages"} & set(path.parts):
        return False
    return not any(path.is_relative_to(one) for one in _PREFIXES if not root.is_relative_to(one))


class Project:
    """The files that were there when the run began. Of what git ignores, only code counts."""

    def __init__(self, folder: Path) -> None:
        self.top = folder = folder.resolve()
        self.tracked: dict[Path, str] = {}
        """With the id that git's index has for each."""
        self.ignored: set[Path] = set()
        self._modified: set[Path] = set()
        self._blobs: dict[Path, str] = {}
        self._outputs: tuple[str, ...] = ()
        try:
            others, self.in_git = self._ask_git(folder), True
        except RaytrainError:
            self.top, self.tracked, self.ignored, self.in_git = folder, {}, set(), False
            others = list(itertools.islice(walk(folder), _MOST_FILES_OUTSIDE_GIT + 1))
            if len(others) > _MOST_FILES_OUTSIDE_GIT:
                raise RaytrainError(
                    f"the project is outside git, and has over {_MOST_FILES_OUTSIDE_GIT:,} files"
                ) from None
        # An untracked file such as .env may be secret, and a short secret can be found from its id.
        others = [path for path in others if path.name[0] != "." and is_own(path, self.top)]
        everything = itertools.chain(self.tracked, others, self.ignored)
        self.files = {path for path in everything if not self.is_left_out(path)}

    @cached_property
    def folders(self) -> set[Path]:
        parents = {path.parent for path in self.files}
        above = {folder for parent in parents for folder in parent.parents}
        return {self.top} | {folder for folder in parents | above if is_own(folder, self.top)}

    @cached_property
    def links(self) -> dict[Path, Path]:
        """Where each of its symbolic links leads."""
        return {path: path.resolve() for path in self.files if path.is_symlink()}

    def leave_out(self, outputs: Iterable[Path]) -> None:
        """Baselines and reports are no inputs."""
        places = [path.resolve() for path in outputs]
        self._outputs = tuple(f"{place}/" for place in places if not self.top.is_relative_to(place))
        self.files = {path for path in self.files if not self.is_left_out(path)}
        vars(self).pop("folders", None)

    def is_left_out(self, path: Path) -> bool:
        """The plugin is no input of a test either, apart from its bundled workloads."""
        name = f"{path}/"
        is_measuring = name.startswith(f"{PLUGIN}/") and not name.startswith(f"{PLUGIN}/workloads/")
        return is_measuring or name.startswith(self._outputs)

    def ending_with(self, relative: Path) -> list[Path]:
        """The files that a copy with this path may be of, as in an install or on a node."""
        namesakes = self._by_name.get(relative.name, ())
        found = [path for path in namesakes if path.parts[-len(relative.parts) :] == relative.parts]
        # A build leaves further copies behind.
        return [path for path in found if path in self.tracked] or found

    def has_any(self, modules: Iterable[str]) -> bool:
        """Whether it has a module or a folder of one of these names."""
        folders = {folder.name for folder in self.folders}
        return any(name in folders or f"{name}.py" in self._by_name for name in set(modules))

    def blobs(self, paths: Collection[Path]) -> dict[Path, str]:
        """The id that each has in git, or would have. One that does not exist is left out."""
        unknown = [path for path in paths if path not in self._blobs and os.path.lexists(path)]
        unread = []
        for path in unknown:
            if path in self.tracked and path not in self._modified:
                self._blobs[path] = self.tracked[path]
            elif path.is_symlink():
                self._blobs[path] = _blob_id(os.fsencode(path.readlink()))
            elif path.is_file():
                unread.append(path)
        if self.in_git:  # Git knows which line endings and filters this checkout has.
            self._blobs.update(zip(unread, blob_ids(self.top, list(map(str, unread))), strict=True))
        else:
            self._blobs.update((path, _blob_id(path.read_bytes())) for path in unread)
        return {path: self._blobs[path] for path in paths if path in self._blobs}

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        found: dict[str, list[Path]] = {}
        for path in self.files:
            found.setdefault(path.name, []).append(path)
        return found

    def _ask_git(self, folder: Path) -> list[Path]:
        """Fills in what is tracked and ignored, and returns the other files."""
        self.top = Path(git(folder, "rev-parse", "--show-toplevel").strip()).resolve()
        options = ["--others", "--exclude-standard"]
        for path in map(self.top.joinpath, self._list(*options, "--ignored", "--directory")):
            if folder.is_relative_to(path):
                raise RaytrainError("Git ignores the whole project.")
            if _is_searched(path.parent, path.name):
                within = walk(path) if path.is_dir() and not path.is_symlink() else [path]
                self.ignored.update(filter(_is_code, itertools.islice(within, _MOST_IGNORED_FILES)))
        others = []
        for name in self._list(*options, "--exclude=site-packages", "--exclude=__pycache__"):
            # Git lists a repository inside this one as a folder.
            others += list(walk(self.top / name)) if name.endswith("/") else [self.top / name]
        for entry in self._list("--stage"):
            fields, _, name = entry.partition("\t")
            if fields.startswith(SUBMODULE):
                others += walk(self.top / name)
            else:
                self.tracked[self.top / name] = fields.split()[1]
        self._modified = {self.top / name for name in self._list("--modified")}
        return others

    def _list(self, *options: str) -> list[str]:
        names = git(self.top, "ls-files", "-z", *options, timeout_s=_GIT_TIMEOUT_S)
        return names.split("\0")[:-1]


def walk(folder: Path) -> Iterator[Path]:
    """Its files, without those of hidden folders, caches and environments."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if _is_searched(Path(parent), name))
        yield from (Path(parent, name) for name in sorted(names))


def _is_searched(parent: Path, name: str) -> bool:
    if name.startswith(".") or name in _NOT_OURS:
        return False
    return not any(os.path.lexists(parent / name / sign) for sign in ("pyvenv.cfg", "conda-meta"))


def _is_code(path: Path) -> bool:
    return (path.suffix in CODE or ".so." in path.name) and path.name not in _VERSION_STAMPS


def _blob_id(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%s" % (len(content), content), usedforsecurity=False).hexdigest()
