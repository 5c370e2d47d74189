"""Runs one command, and ends everything it started once the owner is gone.

Usage: supervisor.py OWNER_PID FOLDER COMMAND...

It runs in a session of its own, so it outlives a SIGKILL of the owner's whole process group. It
watches the owner's pid, not a pipe, because a forked DataLoader worker would hold a pipe open.
"""

import contextlib
import ctypes
import os
import shutil
import signal
import subprocess
import sys
import time

import psutil

_PR_SET_CHILD_SUBREAPER = 36


def supervise(owner: int, folder: str, command: list[str]) -> None:
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda received, _: signals.append(received))
    if sys.platform == "linux":
        # Orphans become our children and not init's, so none can slip away.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        child = subprocess.Popen(command)
        while not signals and os.getppid() == owner and child.pid not in _reap():
            time.sleep(0.1)
    finally:
        _kill_descendants()
        # An owner that still lives reads the log first, and removes the folder itself.
        if os.getppid() != owner:
            shutil.rmtree(folder, ignore_errors=True)


def _reap() -> list[int]:
    ended = []
    with contextlib.suppress(ChildProcessError):
        while pid := os.waitpid(-1, os.WNOHANG)[0]:
            ended.append(pid)
    return ended


def _kill_descendants() -> None:
    # Their state lives in the folder that is about to go, so there is nothing to shut down gently.
    while descendants := psutil.Process().children(recursive=True):
        for process in descendants:
            with contextlib.suppress(psutil.Error):
                process.kill()
        time.sleep(0.02)
        _reap()


if __name__ == "__main__":
    supervise(int(sys.argv[1]), sys.argv[2], sys.argv[3:])
