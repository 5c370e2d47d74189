"""Notes each change that a script is about to make to a file, with what it takes to undo that.

The log is a folder, so that train workers add to it too, and so that it outlasts a kill.
"""

import contextlib
import json
import os
import shutil
import uuid
from dataclasses import dataclass, field
from pathlib import Path

ENTRIES = "entries"
"""The file in the log's folder that has a line of JSON for each step of `undoing.py`."""


@dataclass
class UndoLog:
    folder: Path
    exempt: tuple[Path, ...]
    """The folders whose changes stay."""
    _logged_files: set[Path] = field(default_factory=set)
    """The log already says what was at these paths before the script."""
    _linked: dict[int, Path] = field(default_factory=dict)
    """By inode, the files that the log keeps by a hard link, and not by a copy."""
    _new_folders: set[Path] = field(default_factory=set)
    """Whatever is removed from these is the script's, or was kept when it was moved there."""

    def writes(self, path: str) -> None:
        is_there = self._linked and os.path.lexists(path)
        # A file that was moved, or whose removal failed, is still the one that the log keeps.
        if is_there and (kept := self._linked.pop(os.lstat(path).st_ino, None)):
            Path(shutil.copy2(kept, kept.with_suffix(".copy"))).replace(kept)
        self._keep(Path(path), may_link=False)

    def removes(self, path: str) -> None:
        if os.path.lexists(path) and self._new_folders.isdisjoint(Path(path).parents):
            self._keep(Path(path), may_link=True)

    def has_made(self, path: str) -> None:
        if not self._is_exempt(made := Path(path)):
            self._note("remove folder" if made.is_dir() else "remove", made)
            self._logged_files.add(made)

    def renames(self, source: str, target: str) -> None:
        """As if each file were removed and made anew, so that nothing done to it later matters."""
        old, new = Path(source), Path(target)
        if not os.path.lexists(old) or old == new:
            return
        inside = sorted(old.rglob("*")) if _is_folder(old) else []
        for path in (old, *inside):
            moved = new / path.relative_to(old)
            if _is_folder(path):
                self.removes_folder(str(path))
                self.makes_folder(str(moved))
            else:
                self.removes(str(path))
                self._keep(moved, may_link=True)

    def makes_folder(self, path: str) -> None:
        if not (os.path.lexists(path) or self._is_exempt(Path(path))):
            self._new_folders.add(Path(path))
            self._note("remove folder", Path(path))

    def removes_folder(self, path: str) -> None:
        folder = Path(path)
        is_new = not self._new_folders.isdisjoint([folder, *folder.parents])
        if folder.is_dir() and not (is_new or self._is_exempt(folder)):
            self._note("make folder", folder, folder.stat().st_mode)

    def adds_files(self, folder: str, token: str) -> None:
        if not self._is_exempt(Path(folder)):
            for part in reversed([Path(folder), *Path(folder).parents]):
                self.makes_folder(str(part))
            self._note("remove files", Path(folder), token)

    def _keep(self, path: Path, *, may_link: bool) -> None:
        """A hard link saves a copy, unless the file is to be changed in place."""
        if path in self._logged_files or self._is_exempt(path):
            return
        if not os.path.lexists(path):
            self._note("remove", path)
        elif path.is_file() or path.is_symlink():
            kept = self.folder / uuid.uuid4().hex
            if may_link:
                with contextlib.suppress(OSError):  # The log may be on another file system.
                    os.link(path, kept, follow_symlinks=False)
                    self._linked[kept.lstat().st_ino] = kept
            if not os.path.lexists(kept):
                shutil.copy2(path, kept, follow_symlinks=False)
            self._note("restore", path, kept.name, path.lstat().st_ino)
        else:
            return
        self._logged_files.add(path)

    def _is_exempt(self, path: Path) -> bool:
        return any(map(path.is_relative_to, (self.folder, *self.exempt)))

    def _note(self, step: str, path: Path, *details: object) -> None:
        with (self.folder / ENTRIES).open("a") as entries:
            entries.write(json.dumps([step, str(path), *details]) + "\n")


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()
