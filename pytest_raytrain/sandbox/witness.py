"""Runs a confined command, and notes each path that it tries to write outside its own places.

Usage: python -m pytest_raytrain.sandbox.witness COMMAND...

The refusal is the kernel's, and native code often reports it without the path. The kernel holds
each call that would change a file until this process has looked at it. Where it cannot do that, the
command runs all the same.
"""

import contextlib
import os
import platform
import signal
import subprocess
import sys
from typing import NamedTuple

from pytest_raytrain.sandbox.places import Writable
from pytest_raytrain.sandbox.server_guard import HeldCall, hold_calls


class _Signature(NamedTuple):
    """The positions of a system call's arguments."""

    path: int
    folder: int | None = None
    flags: int | None = None
    must_exist: bool | None = None
    """Whether the path must exist. Where it is otherwise, the call fails before any refusal."""


_OPEN, _OPEN_AT = _Signature(path=0, flags=1), _Signature(folder=0, path=1, flags=2)
_MAKE = _Signature(path=0, must_exist=False)
_MAKE_AT = _Signature(folder=0, path=1, must_exist=False)
_REMOVE = _Signature(path=0, must_exist=True)
_REMOVE_AT = _Signature(folder=0, path=1, must_exist=True)
_RENAME, _RENAME_AT = _Signature(path=1), _Signature(folder=2, path=3)
_BY_MACHINE = {
    "x86_64": {2: _OPEN, 82: _RENAME, 83: _MAKE, 84: _REMOVE, 87: _REMOVE, 257: _OPEN_AT}
    | {258: _MAKE_AT, 263: _REMOVE_AT, 264: _RENAME_AT, 316: _RENAME_AT},
    "aarch64": {34: _MAKE_AT, 35: _REMOVE_AT, 38: _RENAME_AT, 56: _OPEN_AT, 276: _RENAME_AT},
}
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT
_WORKING_FOLDER, _LONGEST_PATH = -100 & 0xFFFFFFFF, 4096


def _path_of(call: HeldCall) -> str | None:
    signature = _BY_MACHINE[platform.machine()][call.number]
    memory = call.read(call.arguments[signature.path], _LONGEST_PATH)
    name = os.fsdecode(memory.partition(b"\0")[0])
    if name.startswith(("/dev/", "/proc/")):  # Their links would lead to our own files.
        return None
    folder = _WORKING_FOLDER
    if signature.folder is not None:
        folder = call.arguments[signature.folder] & 0xFFFFFFFF
    path = call.process / ("cwd" if folder == _WORKING_FOLDER else f"fd/{folder}") / name
    if signature.must_exist is not None and signature.must_exist != os.path.lexists(path):
        return None
    if signature.flags is not None:
        return os.path.realpath(path)
    return f"{os.path.realpath(path.parent)}/{path.name}"  # These calls follow no last link.


def _main(*command: str) -> int:
    writable = Writable.from_environment()

    def note(call: HeldCall) -> int:
        with contextlib.suppress(OSError, ValueError):
            if (path := _path_of(call)) and not writable.allows(path):
                writable.note_refusal(path)
        return 0

    with contextlib.suppress(OSError, KeyError):
        calls = _BY_MACHINE[platform.machine()]
        always = [number for number, call in calls.items() if call.flags is None]
        opening = {number: call.flags for number, call in calls.items() if call.flags is not None}
        hold_calls(note, always=always, flagged=opening, flags=_WRITING)
    with subprocess.Popen(command) as child:
        signal.signal(signal.SIGTERM, lambda number, _: child.send_signal(number))
    return child.returncode if child.returncode >= 0 else 128 - child.returncode


if __name__ == "__main__":
    sys.exit(_main(*sys.argv[1:]))
