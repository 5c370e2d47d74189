"""Runs a command that can write only under the given paths, through Linux's Landlock.

Usage: confinement.py PATH... -- COMMAND...

It needs no privileges, and holds for all of the command's descendants. See landlock(7).
"""

import contextlib
import ctypes
import os
import struct
import sys
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path

# These numbers are the same on every architecture.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION, _PATH_BENEATH, _PR_SET_NO_NEW_PRIVS = 1, 1, 38
_WRITE_FILE, _REFER, _TRUNCATE = 1 << 1, 1 << 13, 1 << 14
# Removing a folder or a file, and making each of the seven kinds of file.
_REMOVE_AND_MAKE = sum(1 << bit for bit in range(4, 13))
_CACHE_VARIABLES = ("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "CUPY_CACHE_DIR")


def _syscall(number: int, *arguments: int | bytes | None) -> int:
    c_arguments = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    result: int = ctypes.CDLL(None, use_errno=True).syscall(ctypes.c_long(number), *c_arguments)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def landlock_version() -> int:
    """Returns 0 where the kernel or the container does not offer Landlock."""
    try:
        return _syscall(_CREATE_RULESET, None, 0, _ASK_VERSION) if sys.platform == "linux" else 0
    except OSError:
        return 0


def usual_places() -> list[str]:
    """Returns what any code may write: the user's caches, devices and its process's settings."""
    import platformdirs  # As a script, this file has only the standard library.

    caches = [platformdirs.user_cache_path(), *_kernel_caches()]
    for cache in caches:
        with contextlib.suppress(OSError):
            cache.mkdir(parents=True, exist_ok=True)
    return [*(str(cache.resolve()) for cache in caches), "/dev", "/proc"]


def _kernel_caches() -> list[Path]:
    """Returns the folders outside the user's cache in which compiled GPU kernels are kept."""
    caches = [Path(folder) for folder in map(os.environ.get, _CACHE_VARIABLES) if folder]
    if find_spec("triton"):
        caches.append(Path(os.environ.get("TRITON_HOME") or Path.home(), ".triton"))
    if find_spec("cupy"):
        caches.append(Path.home() / ".cupy")
    return caches


def folders_of_ray() -> list[str]:
    """Returns the folders of this machine's Ray nodes. A driver writes its logs in one of them."""
    import psutil

    return [
        argument.partition("=")[2]
        for process in psutil.process_iter(["name", "cmdline"])
        if process.info["name"] == "raylet"
        for argument in process.info["cmdline"] or ()
        if argument.startswith("--session_dir=")
    ]


def confined(command: Sequence[str], writable: Iterable[Path | str]) -> list[str]:
    return [sys.executable, "-I", "-S", __file__, *map(str, writable), "--", *command]


def _confine(writable: Iterable[str]) -> None:
    version = landlock_version()
    on_files, on_folders = _WRITE_FILE, _WRITE_FILE | _REMOVE_AND_MAKE
    if version >= 2:
        on_folders |= _REFER
    if version >= 3:
        on_files |= _TRUNCATE
        on_folders |= _TRUNCATE
    ruleset = _syscall(_CREATE_RULESET, struct.pack("Q", on_folders), 8, 0)
    for path in filter(Path.exists, map(Path, writable)):
        rights = on_folders if path.is_dir() else on_files
        rule = struct.pack("=Qi", rights, os.open(path, os.O_PATH))
        _syscall(_ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)
    ctypes.CDLL(None).prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _syscall(_RESTRICT_SELF, ruleset, 0)


if __name__ == "__main__":
    separator = sys.argv.index("--")
    _confine(sys.argv[1:separator])
    os.execv(sys.argv[separator + 1], sys.argv[separator + 1 :])
