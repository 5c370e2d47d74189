"""Undoing what an `UndoLog` holds, also after its owner was killed.

Usage: undoing.py FOLDER OWNER_PID. It waits until the owner is gone, and then undoes that log.
"""

import contextlib
import filecmp
import json
import os
import shutil
import signal
import stat
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import platformdirs

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.process.service import python_module
from pytest_raytrain.scripts.undo_log import ENTRIES, UndoLog

# Once the owner is gone, its cluster's workers are killed within this time.
_WORKERS_END_S = 0.5

OpenFile = tuple[int, str]
"""Its descriptor and its path."""


@contextlib.contextmanager
def undone_afterwards(exempt: Iterable[Path]) -> Iterator[UndoLog]:
    """The copies lie in the user's cache, which no supervisor removes."""
    cache = platformdirs.user_cache_path()
    with contextlib.suppress(OSError):
        cache.mkdir(parents=True, exist_ok=True)
    parent = cache if os.access(cache, os.W_OK) else None
    folder = Path(tempfile.mkdtemp(prefix="pytest-raytrain-undo-", dir=parent)).resolve()
    (folder / ENTRIES).touch()
    command = python_module(__name__, str(folder), str(os.getpid()))
    nothing = subprocess.DEVNULL
    standby = subprocess.Popen(command, stdin=nothing, stdout=nothing, process_group=0)
    open_before = _files_being_written()
    try:
        yield UndoLog(folder, tuple(path.resolve() for path in (cache, Path("/dev"), *exempt)))
    finally:
        try:
            undo(folder, _files_being_written() - open_before)
        except RaytrainError:
            standby.kill()
            raise
        # After any other exception, such as a second Ctrl-C, it stays to finish the job.
        standby.kill()
        standby.wait()


def undo(folder: Path, left_open: Iterable[OpenFile] = ()) -> None:
    """From the last entry to the first. A step is struck off once done, as none bears repeating."""
    log = folder / ENTRIES
    lines = log.read_bytes().splitlines(keepends=True)
    changed = {json.loads(line)[1] for line in lines}
    # A file that the script left open, as a log handler does, would be written to later.
    for descriptor, name in left_open:
        if name in changed:
            _divert(descriptor)
    size, failures = sum(map(len, lines)), []
    for line in reversed(lines):
        step, name, *details = json.loads(line)
        try:
            _STEPS[step](folder, Path(name), *details)
        except OSError as error:
            kept = f" Its content is in {folder / details[0]}." if step == "restore" else ""
            failures.append(f"  {name}: {error.strerror}.{kept}")
        size -= len(line)
        os.truncate(log, size)
    if failures:
        raise RaytrainError("\n".join(["The script's changes could not be undone:", *failures]))
    shutil.rmtree(folder)


def _files_being_written() -> set[OpenFile]:
    found = set()
    for link in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            if link.lstat().st_mode & stat.S_IWUSR:
                found.add((int(link.name), str(link.readlink())))
    return found


def _divert(descriptor: int) -> None:
    with tempfile.TemporaryFile() as nameless:
        os.dup2(nameless.fileno(), descriptor, inheritable=False)


def _restore(folder: Path, path: Path, name: str, inode: int) -> None:
    kept = folder / name
    if os.path.lexists(path):
        now, before = path.lstat(), kept.lstat()
        if os.path.samestat(now, before):
            return
        if now.st_ino == inode and not (path.is_symlink() or kept.is_symlink()):
            # In place, so that the file keeps its owner and its other names.
            if not filecmp.cmp(kept, path, shallow=False):
                shutil.copyfile(kept, path)
            with contextlib.suppress(PermissionError):
                shutil.copystat(kept, path)
            return
        path.unlink()
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(kept, path)


def _remove(_: Path, path: Path) -> None:
    if path.is_file() or path.is_symlink():
        path.unlink()


def _make_folder(_: Path, path: Path, mode: int) -> None:
    path.mkdir(mode, parents=True, exist_ok=True)


def _remove_folder(_: Path, path: Path) -> None:
    """It stays if it holds something that was not noted, which may be the user's."""
    with contextlib.suppress(OSError):
        path.rmdir()


def _remove_files(folder: Path, path: Path, token: str) -> None:
    for file in list(path.rglob(f"*{token}*")):
        file.unlink()
        for partition in file.relative_to(path).parents[:-1]:
            _remove_folder(folder, path / partition)


_STEPS: dict[str, Callable[..., None]] = {
    "restore": _restore,
    "remove": _remove,
    "make folder": _make_folder,
    "remove folder": _remove_folder,
    "remove files": _remove_files,
}

if __name__ == "__main__":
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    while os.getppid() == int(sys.argv[2]):
        time.sleep(0.2)
    time.sleep(_WORKERS_END_S)
    undo(Path(sys.argv[1]))
