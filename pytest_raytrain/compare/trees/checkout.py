"""The other side's files: a commit's, with all that git ignores here and with today's plugin."""

import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pytest_raytrain.compare.trees.repository import Repository, files_in
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.inputs.project import PLUGIN, is_own

# What is ignored is copied, so that the other side cannot change ours, up to these limits for each
# file or folder and for all of them. The rest is linked.
_LARGEST_BYTES, _MOST_FILES, _TOTAL_BYTES = 64 * 2**20, 2000, 512 * 2**20


@dataclass(frozen=True)
class Code:
    commit: str
    edits: Mapping[str, bytes | None] = field(default_factory=dict)
    """The files that differ from the commit's. None stands for one that was deleted."""
    lent: tuple[str, ...] = ()
    """The files of the working tree that it gets besides the ignored ones."""


def write_copy(repository: Repository, code: Code, tree: Path) -> list[str]:
    """Returns the names of the code's own files."""
    repository.export(code.commit, tree)
    for name, content in code.edits.items():
        path = tree / name
        if not path.parent.resolve().is_relative_to(tree.resolve()):
            raise RaytrainError(f"The baseline names {name}, which is no file of this repository.")
        was_link = path.is_symlink() and (repository.top / name).is_symlink()
        path.unlink(missing_ok=True)
        if content is not None and was_link:
            path.symlink_to(os.fsdecode(content))
        elif content is not None:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
            # A baseline keeps no modes, and a script must stay executable.
            if (repository.top / name).is_file():
                shutil.copymode(repository.top / name, path)
    _put_todays_plugin(repository.top, tree)
    files = files_in(tree)
    room = _TOTAL_BYTES
    for name in (*repository.ignored(), *code.lent):
        if "__pycache__" not in Path(name).parts:
            room -= _lend(repository.top / name, tree / name, repository.top, room)
    return files


def _lend(ours: Path, theirs: Path, top: Path, room: int) -> int:
    """What the commit has of its own stays. Returns the bytes that were copied."""
    copied = 0
    if theirs.is_dir() and not theirs.is_symlink() and ours.is_dir():
        for child in ours.iterdir():
            copied += _lend(child, theirs / child.name, top, room - copied)
    elif not os.path.lexists(theirs):
        theirs.parent.mkdir(parents=True, exist_ok=True)
        can_copy = not ours.is_symlink() and is_own(ours, top)
        size = _size_if_small(ours, min(room, _LARGEST_BYTES)) if can_copy else None
        if size is None:
            theirs.symlink_to(ours)
        elif ours.is_dir():
            shutil.copytree(ours, theirs, symlinks=True)
        else:
            shutil.copy2(ours, theirs)
        copied = size or 0
    return copied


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
    theirs = tree / (PLUGIN.relative_to(top) if is_own(PLUGIN, top) else PLUGIN.name)
    if not (theirs / "__init__.py").exists():
        return
    for path in theirs.iterdir():
        if path.is_dir() and path.name != "workloads":
            shutil.rmtree(path)
    left_out = shutil.ignore_patterns("workloads", "__pycache__")
    shutil.copytree(PLUGIN, theirs, ignore=left_out, dirs_exist_ok=True)
