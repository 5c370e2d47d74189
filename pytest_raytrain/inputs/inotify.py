"""Linux's inotify(7). It needs only the standard library, as an attached cluster's nodes run it."""

import ctypes
import os
import struct
from collections.abc import Iterator

_MODIFY, OPEN, _MOVED_TO, _CREATE = 0x2, 0x20, 0x80, 0x100
OVERFLOW, DONT_FOLLOW, ONE_SHOT = 0x4000, 0x2000000, 0x80000000
WRITING = _MODIFY | _MOVED_TO | _CREATE
_HEADER = struct.Struct("iIII")
# The kernel queues 16,384 events, and this holds them all even with the longest names.
_READ_BYTES = 5 * 2**20

Event = tuple[int, int, str]
"""An event has the number of its watch, its mask, and a file's name if a folder was watched."""


class Inotify:
    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._descriptor = _checked(self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))

    def watch(self, path: str, mask: int) -> int | None:
        """Returns the watch's number, or None if there is no such path that we may read."""
        arguments = os.fsencode(path), ctypes.c_uint32(mask)
        try:
            return _checked(self._libc.inotify_add_watch(self._descriptor, *arguments))
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return None

    def events(self) -> Iterator[Event]:
        """Yields the events that are waiting."""
        try:
            data, start = os.read(self._descriptor, _READ_BYTES), 0
        except BlockingIOError:
            return
        while start < len(data):
            watch, mask, _, length = _HEADER.unpack_from(data, start)
            start += _HEADER.size + length
            yield watch, mask, os.fsdecode(data[start - length : start].rstrip(b"\0"))

    def close(self) -> None:
        os.close(self._descriptor)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
