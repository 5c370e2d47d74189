"""Runs one command, and ends everything it started once the owner is gone.

Usage: supervisor.py OWNER_PID FOLDERS_AS_JSON GRACE_SECONDS COMMAND...

It runs in a process group of its own, so it outlives a SIGKILL of the owner's whole group. It
watches the owner's pid, not a pipe, because a forked DataLoader worker would hold a pipe open.
"""

import contextlib
import ctypes
import fcntl
import json
import math
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import psutil

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_POLL_S = 0.1
_LEFTOVERS_S = 2


def supervise(owner: int, folders: list[str], grace_s: float, command: list[str]) -> int:
    """Returns the command's status, as a shell gives it."""
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda received, _: signals.append(received))
    if sys.platform == "linux":
        # Orphans become our children and not init's, so none can slip away.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    ended: dict[int, int] = {}

    def wait(done: Callable[[], object], seconds: float = math.inf) -> None:
        waited = 0.0
        while not done() and waited < seconds:
            time.sleep(_POLL_S)
            waited += _POLL_S
            ended.update(_reap())

    if grace_s:  # The command's teardown may need the folder of a supervisor around ours.
        _lock(Path(folders[0]).parent, fcntl.LOCK_SH)
    try:
        # If we are killed while a comparison has it suspended, its group is then orphaned, and the
        # kernel sends that SIGHUP and SIGCONT.
        child = subprocess.Popen(command, process_group=0, preexec_fn=_end_with_us)
        wait(lambda: child.pid in ended or signals or os.getppid() != owner)
        if grace_s:
            # A comparison may have them suspended, and then they would not act on a SIGTERM.
            _signal_descendants(signal.SIGCONT)
            if child.pid not in ended:
                os.kill(child.pid, signal.SIGTERM)
                wait(lambda: child.pid in ended, grace_s)
            # Supervisors below us then remove their folders.
            for process in psutil.Process().children():
                process.send_signal(signal.SIGKILL if process.pid == child.pid else signal.SIGTERM)
            wait(lambda: not psutil.Process().children(), _LEFTOVERS_S)
    finally:
        _kill_descendants()
        # An owner that still lives reads the log first, and removes the folder itself.
        if os.getppid() != owner:
            _lock(Path(folders[0]), fcntl.LOCK_EX)
            for folder in folders:
                shutil.rmtree(folder, ignore_errors=True)
    status = os.waitstatus_to_exitcode(ended.get(child.pid, signal.SIGKILL))
    return status if status >= 0 else 128 - status


def _end_with_us() -> None:
    """Has the kernel end the calling child if the supervisor itself is killed."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM, 0, 0, 0)


def _lock(folder: Path, how: int) -> None:
    """Locks the folder until this process exits."""
    with contextlib.suppress(OSError):
        fcntl.flock(os.open(folder, os.O_RDONLY), how)


def _reap() -> dict[int, int]:
    ended = {}
    with contextlib.suppress(ChildProcessError):
        while True:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if not pid:
                break
            ended[pid] = status
    return ended


def _kill_descendants() -> None:
    # Their state lives in the folder that is about to go, so there is nothing to shut down gently.
    while _signal_descendants(signal.SIGKILL):
        time.sleep(0.02)
        _reap()


def _signal_descendants(number: int) -> bool:
    """Returns whether there were any descendants."""
    descendants = psutil.Process().children(recursive=True)
    for process in descendants:
        with contextlib.suppress(psutil.Error):
            process.send_signal(number)
    return bool(descendants)


if __name__ == "__main__":
    sys.exit(supervise(int(sys.argv[1]), json.loads(sys.argv[2]), float(sys.argv[3]), sys.argv[4:]))
