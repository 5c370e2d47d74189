"""The other side's files: a commit's, with all that git lacks here and with today's plugin."""

import os
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pytest_raytrain.compare.trees.repository import Repository, files_in
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.inputs.counting import Entries, Entry
from pytest_raytrain.inputs.project import plugin_in
from pytest_raytrain.process.git import blob_ids
from pytest_raytrain.process.user_code import PLUGIN, is_own
from pytest_raytrain.sandbox.copier import Copier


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
    """The files and folders in it that are today's, since git does not have them."""


def write_copy(repository: Repository, code: Code, tree: Path, *, may_link: bool = True) -> Copy:
    """Writes the code into `tree`. What git lacks comes from the working tree, as a link if large.

    A folder is copied whole or not at all, so that both sides read a large one from the same disk.
    """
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
    copier, lent = Copier(), []
    for name in (*repository.ignored(), *repository.untracked_data()):
        for ours, theirs in _missing(repository.top / name, tree / name):
            theirs.parent.mkdir(parents=True, exist_ok=True)
            may_copy = not ours.is_symlink() and is_own(ours, repository.top)
            if may_copy and copier.copy(ours, theirs):
                lent.append(theirs)
            elif may_link:
                theirs.symlink_to(ours)
                lent.append(theirs)
    return Copy(code.commit, tree, files, lent)


def _write_version(repository: Repository, name: str, entry: Entry, path: Path) -> None:
    """Writes that version from git, or from the working tree if it was never committed."""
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


def _missing(ours: Path, theirs: Path) -> Iterator[tuple[Path, Path]]:
    """Yields the parts of our path that the copy lacks, each with its place there."""
    if "__pycache__" in theirs.parts:
        return
    if not os.path.lexists(theirs):
        yield ours, theirs
    elif theirs.is_dir() and not theirs.is_symlink() and ours.is_dir():
        for child in ours.iterdir():
            yield from _missing(child, theirs / child.name)


def _put_todays_plugin(top: Path, tree: Path) -> None:
    """Gives a copy of the plugin's own repository today's plugin, but keeps its workloads."""
    theirs = tree / plugin_in(top).relative_to(top)
    if not (theirs / "__init__.py").exists():
        return
    for path in theirs.iterdir():
        if path.is_dir() and path.name != "workloads":
            shutil.rmtree(path)
    left_out = shutil.ignore_patterns("workloads", "__pycache__")
    shutil.copytree(PLUGIN, theirs, ignore=left_out, dirs_exist_ok=True)
