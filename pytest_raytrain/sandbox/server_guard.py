"""Runs a script whose processes can connect only to the servers that they started themselves.

Usage: server_guard.py REPORT OWN_FOLDER SCRIPT [ARGUMENT...]

The kernel holds each of their calls of `connect` until this process has answered it, which needs
no privileges. See seccomp_unotify(2). The first server that is refused is named by the link REPORT.
Any Unix socket under OWN_FOLDER counts as theirs. This guards against accidents, and not against
code that means harm.
"""

import contextlib
import ctypes
import errno
import fcntl
import functools
import os
import platform
import queue
import re
import runpy
import socket
import struct
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple


class _Numbers(NamedTuple):
    """The kernel's numbers for an architecture and for its system calls."""

    architecture: int
    seccomp: int
    connect: int
    bind: int
    listen: int


_BY_MACHINE = {
    "x86_64": _Numbers(0xC000003E, 317, 42, 49, 50),
    "aarch64": _Numbers(0xC00000B7, 277, 203, 200, 201),
}
# From linux/seccomp.h, linux/filter.h and linux/prctl.h.
_SET_MODE_FILTER, _NEW_LISTENER, _PR_SET_NO_NEW_PRIVS = 1, 8, 38
_LOAD, _JUMP_IF_EQUAL, _RETURN, _ALLOW, _ASK = 0x20, 0x15, 0x06, 0x7FFF0000, 0x7FC00000
_JUMP_IF_ANY, _ARGUMENTS = 0x45, 16
_RECEIVE, _SEND, _IS_STILL_ASKED, _CONTINUE = 0xC0502100, 0xC0182101, 0x40082102, 1
_QUESTION, _ANSWER = struct.Struct("=QI4xi12x6Q"), struct.Struct("=QqiI")
_LONGEST_ADDRESS, _LISTENING = 128, "0A"
# The C library, the GPU's driver and the desktop use these, and they hold none of the user's data.
_SYSTEM_SOCKETS = re.compile(
    r"nscd|/sss/|/run/systemd/|/dev/log$|nvidia|X11-unix|wayland|dbus|/bus$"
)


def guarded(command: Sequence[str], report: Path, own_folder: Path) -> list[str]:
    """The command must be `PYTHON -P SCRIPT ...`, and stay the ancestor of all that it starts."""
    return [*command[:2], __file__, str(report), str(own_folder), *command[2:]]


@functools.cache
def can_guard() -> bool:
    """Tries the filter. A container may forbid it, or have its own that leaves no room for ours."""
    done = subprocess.run([sys.executable, "-I", "-S", __file__], capture_output=True, check=False)
    return done.returncode == 0


class HeldCall(NamedTuple):
    """A system call that the kernel is holding."""

    listener: int
    ticket: int
    process: Path
    """The caller's folder in /proc."""
    number: int
    arguments: list[int]

    def read(self, pointer: int, length: int) -> bytes:
        """Reads from the caller's memory."""
        with (self.process / "mem").open("rb", buffering=0) as memory:
            return os.pread(memory.fileno(), length, pointer)


def hold_calls(
    error_for: Callable[[HeldCall], int],
    always: Sequence[int],
    flagged: Mapping[int, int],
    flags: int = 0,
) -> None:
    """From now on, these system calls of this thread and of all that it starts wait for an answer.

    A call goes ahead where `error_for` returns 0. A `flagged` call is held only if it has one of
    the `flags`, in the argument at the given position.
    """
    listeners: queue.Queue[int] = queue.Queue()

    def answer_forever() -> None:
        listener = listeners.get()
        while True:
            # The calls fail where a signal has interrupted the caller, which then asks again.
            with contextlib.suppress(FileNotFoundError, InterruptedError):
                question = fcntl.ioctl(listener, _RECEIVE, bytes(_QUESTION.size))
                ticket, pid, number, *arguments = _QUESTION.unpack(question)
                call = HeldCall(listener, ticket, Path(f"/proc/{pid}"), number, arguments)
                error = error_for(call)
                answer = _ANSWER.pack(ticket, 0, -error, 0 if error else _CONTINUE)
                fcntl.ioctl(listener, _SEND, answer)

    # The thread begins before the filter, or it would wait for its own answer.
    threading.Thread(target=answer_forever, daemon=True).start()
    listeners.put(_install_filter(always, flagged, flags))


class _NobodyListens(Exception):
    pass


class _Guard:
    def __init__(self, report: Path, own_folder: Path) -> None:
        self._report, self._own_folder = report, own_folder
        self._own_sockets: set[int] = set()
        self._own_paths: set[str] = set()
        self._own_addresses: set[tuple[str, int]] = set()

    def error_for(self, call: HeldCall) -> int:
        stranger = None
        try:
            stranger = self._stranger(call)
        except _NobodyListens:  # A firewall might pass the port on, as to a container.
            return errno.ECONNREFUSED
        except (OSError, ValueError, struct.error):
            if call.number == _BY_MACHINE[platform.machine()].connect:
                stranger = "an address that could not be read"
        if not stranger:
            return 0
        fcntl.ioctl(call.listener, _IS_STILL_ASKED, struct.pack("=Q", call.ticket))
        if not self._report.is_symlink():
            self._report.symlink_to(stranger)  # No reader can see half of a link.
        return errno.EACCES

    def _stranger(self, call: HeldCall) -> str | None:
        """Describes the server that the call connects to, unless the script has started that."""
        numbers, process = _BY_MACHINE[platform.machine()], call.process
        descriptor, pointer, length = call.arguments[:3]
        file = process / f"fd/{descriptor & 0xFFFFFFFF}"
        if call.number == numbers.listen:
            self._own_sockets.add(file.stat().st_ino)
            return None
        # Connecting a datagram socket sends nothing, and is how programs look up their route.
        if not os.getxattr(file, "system.sockprotoname").startswith((b"TCP", b"MPTCP", b"UNIX")):
            return None
        address = call.read(pointer, min(length, _LONGEST_ADDRESS))
        (family,) = struct.unpack_from("=H", address)
        if family == socket.AF_UNIX and call.number == numbers.bind:
            self._own_paths.add(_unix_path(process, address[2:]))
        elif family == socket.AF_UNIX:
            return self._unix_stranger(process, _unix_path(process, address[2:]))
        elif family in (socket.AF_INET, socket.AF_INET6) and call.number == numbers.connect:
            packed = address[4:8] if family == socket.AF_INET else address[8:24]
            host = socket.inet_ntop(family, packed).removeprefix("::ffff:")
            return self._tcp_stranger(process, host, int.from_bytes(address[2:4]))
        return None

    def _unix_stranger(self, process: Path, path: str) -> str | None:
        if path in self._own_paths or Path(path).is_relative_to(self._own_folder):
            return None
        if path.startswith("@"):
            exists = os.fsencode(f" {path}\n") in (process / "net/unix").read_bytes()
        else:
            exists = Path(path).exists()
        if not exists or _SYSTEM_SOCKETS.search(path):
            return None
        return f"the socket {Path(path).name}"

    def _tcp_stranger(self, process: Path, host: str, port: int) -> str | None:
        if (host, port) in self._own_addresses:
            return None
        if not _is_of_this_machine(host):
            return f"port {port} of another machine"
        if not (listening := _sockets_listening_at(process, port)):
            raise _NobodyListens
        if not listening <= self._own_sockets:
            return f"port {port} of this machine"
        self._own_addresses.add((host, port))
        return None


def _unix_path(process: Path, name: bytes) -> str:
    """An abstract name begins with @, as the kernel lists it."""
    if name[:1] in (b"", b"\0"):
        return os.fsdecode(name.replace(b"\0", b"@")) or "@"
    return os.path.realpath(process / "cwd" / os.fsdecode(name.partition(b"\0")[0]))


def _is_of_this_machine(host: str) -> bool:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.socket(family, socket.SOCK_DGRAM) as probe:
        try:
            probe.bind((host, 0))
        except OSError:
            return False
    return True


def _sockets_listening_at(process: Path, port: int) -> set[int]:
    inodes = set()
    for table in filter(Path.exists, (process / "net/tcp", process / "net/tcp6")):
        with table.open() as lines:
            next(lines)
            for fields in map(str.split, lines):
                if fields[3] != _LISTENING:  # The kernel lists those first.
                    break
                if int(fields[1].rpartition(":")[2], 16) == port:
                    inodes.add(int(fields[9]))
    return inodes


def _install_filter(always: Sequence[int], flagged: Mapping[int, int], flags: int) -> int:
    """Returns the file descriptor from which the held calls are read."""
    numbers = _BY_MACHINE[platform.machine()]
    # Each instruction has a code, how many to skip if true and if false, and a value.
    allow, ask = (_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, _ASK)
    instructions = [(_LOAD, 0, 0, 4), (_JUMP_IF_EQUAL, 1, 0, numbers.architecture), allow]
    instructions.append((_LOAD, 0, 0, 0))
    for call in always:
        instructions += [(_JUMP_IF_EQUAL, 0, 1, call), ask]
    for call, position in flagged.items():
        instructions += [(_JUMP_IF_EQUAL, 0, 4, call), (_LOAD, 0, 0, _ARGUMENTS + 8 * position)]
        instructions += [(_JUMP_IF_ANY, 0, 1, flags), ask, allow]
    instructions.append(allow)
    packed = (struct.pack("HBBI", *instruction) for instruction in instructions)
    code = ctypes.create_string_buffer(b"".join(packed))
    program = struct.pack("HP", len(instructions), ctypes.addressof(code))
    libc = ctypes.CDLL(None, use_errno=True)
    libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    arguments = map(ctypes.c_long, (numbers.seccomp, _SET_MODE_FILTER, _NEW_LISTENER))
    listener: int = libc.syscall(*arguments, program)
    if listener < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return listener


def _hold_connections(error_for: Callable[[HeldCall], int]) -> None:
    numbers = _BY_MACHINE[platform.machine()]
    hold_calls(error_for, always=[numbers.connect, numbers.bind, numbers.listen], flagged={})


def _main(report: str, own_folder: str, *script: str) -> None:
    _hold_connections(_Guard(Path(report), Path(own_folder)).error_for)
    sys.argv = list(script)
    runpy.run_path(script[0], run_name="__main__")


if __name__ == "__main__":
    if sys.argv[1:]:
        _main(*sys.argv[1:])
    else:
        _hold_connections(lambda _: 0)  # This is the trial of `can_guard`.
