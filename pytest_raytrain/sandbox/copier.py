"""Copying the user's files for code that may change them, within limits that keep it quick."""

import os
import shutil
from pathlib import Path

MOST_FILES = 2000
"""A folder that has more is too large to copy."""
_LARGEST_BYTES, _TOTAL_BYTES = 64 * 2**20, 512 * 2**20


class Copier:
    def __init__(self) -> None:
        self._bytes_left = _TOTAL_BYTES

    def copy(self, source: Path, target: Path, *, at_any_size: bool = False) -> bool:
        """Copies a file or a whole folder. Returns False if it is too large or cannot be read."""
        most_bytes = float("inf") if at_any_size else min(self._bytes_left, _LARGEST_BYTES)
        try:
            if (size := _size_if_small(source, most_bytes)) is None:
                return False
            if source.is_dir():
                no_bytecode = shutil.ignore_patterns("__pycache__")
                shutil.copytree(source, target, symlinks=True, ignore=no_bytecode)
            else:
                shutil.copy2(source, target)
        except (PermissionError, FileNotFoundError):
            target.unlink(missing_ok=True)
            return False
        self._bytes_left -= size
        return True


def _size_if_small(path: Path, most_bytes: float) -> int | None:
    """Returns None if it is too large, or holds anything but links and files that we may read."""
    size = 0
    for count, inner in enumerate(path.rglob("*") if path.is_dir() else [path]):
        size += inner.lstat().st_size
        is_ordinary = (inner.is_file() or inner.is_dir()) and os.access(inner, os.R_OK)
        if size > most_bytes or count > MOST_FILES or not (is_ordinary or inner.is_symlink()):
            return None
    return size
