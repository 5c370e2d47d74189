"""Runs a confined command, and notes each path that it tries to write outside its own places.

Usage: python -m pytest_raytrain.sandbox.witness COMMAND...

The refusal is the kernel's, and native code often reports it without the path. The kernel holds
each call that would change a file until this process has looked at it. Where it cannot do that, the
command runs all the same.
"""

import contextlib
import os
import platform
import queue
import signal
import subprocess
import sys
import threading
from pathlib import Path
from typing import NamedTuple

from pytest_raytrain.process import server_guard
from pytest_raytrain.sandbox.places import Writable


class _Call(NamedTuple):
    """The positions of its arguments."""

    folder: int | None
    path: int
    flags: int | None = None
    needs_path_to_exist: bool | None = None
    """Otherwise it fails without a refusal. None stands for a call that has no such need."""


_OPEN, _OPEN_AT = _Call(None, 0, 1), _Call(0, 1, 2)
_MAKE, _MAKE_AT = _Call(None, 0, None, False), _Call(0, 1, None, False)
_REMOVE, _REMOVE_AT = _Call(None, 0, None, True), _Call(0, 1, None, True)
_RENAME, _RENAME_AT = _Call(None, 1), _Call(2, 3)
_BY_MACHINE = {
    "x86_64": {2: _OPEN, 82: _RENAME, 83: _MAKE, 84: _REMOVE, 87: _REMOVE, 257: _OPEN_AT}
    | {258: _MAKE_AT, 263: _REMOVE_AT, 264: _RENAME_AT, 316: _RENAME_AT},
    "aarch64": {34: _MAKE_AT, 35: _REMOVE_AT, 38: _RENAME_AT, 56: _OPEN_AT, 276: _RENAME_AT},
}
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT
_WORKING_FOLDER, _LONGEST_PATH = -100 & 0xFFFFFFFF, 4096


def _note_forever(listeners: "queue.Queue[int]") -> None:
    listener, writable = listeners.get(), Writable.from_environment()

    def note(question: server_guard.Question) -> int:
        with contextlib.suppress(OSError, ValueError):
            if (path := _path_of(question)) and not writable.allows(path):
                writable.note_refusal(path)
        return 0

    server_guard.answer_forever(listener, note)


def _path_of(question: server_guard.Question) -> str | None:
    call, process = _BY_MACHINE[platform.machine()][question.call], Path(f"/proc/{question.pid}")
    with (process / "mem").open("rb", buffering=0) as memory:
        given = os.pread(memory.fileno(), _LONGEST_PATH, question.arguments[call.path])
    name = os.fsdecode(given.partition(b"\0")[0])
    if name.startswith(("/dev/", "/proc/")):  # Their links would lead to our own files.
        return None
    folder = _WORKING_FOLDER if call.folder is None else question.arguments[call.folder]
    start = "cwd" if folder & 0xFFFFFFFF == _WORKING_FOLDER else f"fd/{folder & 0xFFFFFFFF}"
    path = process / start / name
    if call.needs_path_to_exist not in (None, os.path.lexists(path)):
        return None
    if call.flags is not None:
        return os.path.realpath(path)
    return f"{os.path.realpath(path.parent)}/{path.name}"  # These calls follow no last link.


def _main(*command: str) -> int:
    # The thread begins before the filter, or it would wait for its own answer.
    listeners: queue.Queue[int] = queue.Queue()
    threading.Thread(target=_note_forever, args=[listeners], daemon=True).start()
    with contextlib.suppress(OSError, KeyError):
        calls = _BY_MACHINE[platform.machine()]
        always = [number for number, call in calls.items() if call.flags is None]
        opening = {number: call.flags for number, call in calls.items() if call.flags is not None}
        listeners.put(server_guard.install_filter(always, opening, _WRITING))
    with subprocess.Popen(command) as child:
        signal.signal(signal.SIGTERM, lambda number, _: child.send_signal(number))
    return child.returncode if child.returncode >= 0 else 128 - child.returncode


if __name__ == "__main__":
    sys.exit(_main(*sys.argv[1:]))
