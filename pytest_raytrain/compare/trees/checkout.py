"""The other side's files: a commit's, with all that git lacks here and with today's plugin."""

import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pytest_raytrain.compare.trees.repository import Repository, files_in
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.inputs.counting import Entries, Entry
from pytest_raytrain.inputs.project import PLUGIN, is_own, plugin_in
from pytest_raytrain.process.git import blob_ids

# What is ignored is copied, so that the other side cannot change ours, up to these limits for each
# file or folder and for all of them. The rest is linked.
_LARGEST_BYTES, _MOST_FILES, _TOTAL_BYTES = 64 * 2**20, 2000, 512 * 2**20


@dataclass(frozen=True)
class Code:
    commit: str
    edits: Mapping[str, Entry | None] = field(default_factory=dict)
    """The files that differ from the commit's. None stands for one that was deleted."""

    def entries(self, repository: Repository) -> Entries:
        merged = {**repository.entries_in(self.commit), **self.edits}
        return {name: entry for name, entry in merged.items() if entry}


@dataclass(frozen=True)
class Copy:
    commit: str
    tree: Path
    files: list[str]
    """The names of the code's own files."""
    lent: list[Path]
    """Its files and folders that are today's, as git does not have them."""


def write_copy(repository: Repository, code: Code, tree: Path, *, may_link: bool = True) -> Copy:
    """Unless it `may_link`, the copy lacks what is too large to copy."""
    repository.export(code.commit, tree)
    for name, entry in code.edits.items():
        path = tree / name
        if not path.parent.resolve().is_relative_to(tree.resolve()):
            raise RaytrainError(f"The baseline names {name}, which is no file of this repository.")
        path.unlink(missing_ok=True)
        if entry:
            _write_version(repository, name, entry, path)
    _put_todays_plugin(repository.top, tree)
    files = files_in(tree)
    lender = _Lender(repository.top, may_link)
    for name in (*repository.ignored(), *repository.untracked_data()):
        if "__pycache__" not in Path(name).parts:
            lender.lend(repository.top / name, tree / name)
    return Copy(code.commit, tree, files, lender.lent)


def _write_version(repository: Repository, name: str, entry: Entry, path: Path) -> None:
    """An edit that was never committed is found in the working tree."""
    ours = repository.top / name
    content = repository.content(name, entry.blob)
    if content is None and ours.is_file() and blob_ids(repository.top, [name]) == [entry.blob]:
        content = ours.read_bytes()
    if content is None:
        raise RaytrainError(f"The baseline's version of {name} was replaced during this run.")
    path.parent.mkdir(parents=True, exist_ok=True)
    if entry.is_link:
        path.symlink_to(os.fsdecode(content))
        return
    path.write_bytes(content)
    # A baseline keeps no modes, and a script must stay executable.
    if ours.is_file():
        shutil.copymode(ours, path)


class _Lender:
    def __init__(self, top: Path, may_link: bool) -> None:
        self.lent: list[Path] = []
        self._top, self._may_link, self._room = top, may_link, _TOTAL_BYTES

    def lend(self, ours: Path, theirs: Path) -> None:
        """What the commit has of its own stays."""
        if theirs.is_dir() and not theirs.is_symlink() and ours.is_dir():
            for child in ours.iterdir():
                self.lend(child, theirs / child.name)
            return
        can_copy = not ours.is_symlink() and is_own(ours, self._top)
        size = _size_if_small(ours, min(self._room, _LARGEST_BYTES)) if can_copy else None
        if os.path.lexists(theirs) or (size is None and not self._may_link):
            return
        theirs.parent.mkdir(parents=True, exist_ok=True)
        if size is None:
            theirs.symlink_to(ours)
        elif ours.is_dir():
            no_bytecode = shutil.ignore_patterns("__pycache__")
            shutil.copytree(ours, theirs, symlinks=True, ignore=no_bytecode)
        else:
            shutil.copy2(ours, theirs)
        self._room -= size or 0
        self.lent.append(theirs)


def _size_if_small(path: Path, most_bytes: int) -> int | None:
    """None if it is too large to copy, or holds more than ordinary files that we may read."""
    size = 0
    for count, inner in enumerate(path.rglob("*") if path.is_dir() else [path]):
        size += inner.lstat().st_size
        ordinary = (inner.is_file() or inner.is_dir()) and os.access(inner, os.R_OK)
        if size > most_bytes or count > _MOST_FILES or not (ordinary or inner.is_symlink()):
            return None
    return size


def _put_todays_plugin(top: Path, tree: Path) -> None:
    """A repository that holds the plugin compares its workloads, and not its way of measuring."""
    theirs = tree / plugin_in(top).relative_to(top)
    if not (theirs / "__init__.py").exists():
        return
    for path in theirs.iterdir():
        if path.is_dir() and path.name != "workloads":
            shutil.rmtree(path)
    left_out = shutil.ignore_patterns("workloads", "__pycache__")
    shutil.copytree(PLUGIN, theirs, ignore=left_out, dirs_exist_ok=True)
