"""Noting where today's test writes, so that an unasked replay may write the same files.

Python's audit events show only what Python code writes in this process. A path that only a worker
or native code writes therefore stays closed to the replay.
"""

import os
import sys
from pathlib import Path
from typing import Any

from pytest_raytrain.process.clock import unix_time

# The kernel stamps files by a clock that lags a little.
_CLOCK_SLACK_S = 0.05


class WriteWatch:
    """An audit hook slows Python and cannot be removed, so a run that has one is not measured."""

    def __init__(self) -> None:
        self._since = unix_time() - _CLOCK_SLACK_S
        self._paths: set[str] = set()
        sys.addaudithook(self._hear)

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        opens = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if (opens or event == "os.mkdir") and isinstance(arguments[0], str | bytes | os.PathLike):
            self._paths.add(os.path.realpath(os.fsdecode(arguments[0])))

    def written(self) -> list[str]:
        """Returns the written files, and the folders made or written that hold nothing older."""
        paths = {Path(path) for path in self._paths}
        files = {path for path in paths if path.is_file()}
        folders = {path for path in paths if path.is_dir()} | {file.parent for file in files}
        return sorted(map(str, files | set(filter(self._is_all_new, folders))))

    def _is_all_new(self, folder: Path) -> bool:
        try:
            return all(path.lstat().st_mtime >= self._since for path in folder.rglob("*"))
        except OSError:
            return False
