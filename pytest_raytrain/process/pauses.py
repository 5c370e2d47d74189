"""What passed while this process was suspended for the other side of a comparison.

The comparison keeps the totals in a file that every process of the side maps.
"""

import contextlib
import mmap
import os
import struct
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

T = TypeVar("T")

VARIABLE = "RAYTRAIN_PAUSES"
_LAYOUT = struct.Struct("4dq")


class Missed(NamedTuple):
    seconds: float = 0.0
    idle: float = 0.0
    steal: float = 0.0
    container: float = 0.0
    """`idle`, `steal` and `container` are CPU seconds, as in a `Snapshot`."""
    controller: int = 0
    """The id of the process that runs both sides."""

    def to_bytes(self) -> bytes:
        return _LAYOUT.pack(*self)


def _mapped() -> mmap.mmap | None:
    with contextlib.suppress(KeyError, OSError), Path(os.environ[VARIABLE]).open("rb") as file:
        return mmap.mmap(file.fileno(), _LAYOUT.size, access=mmap.ACCESS_READ)
    return None


_TOTALS, _NOTHING = _mapped(), Missed()


def missed() -> Missed:
    return _NOTHING if _TOTALS is None else Missed(*_LAYOUT.unpack_from(_TOTALS))


def with_missed(read: Callable[[], T]) -> tuple[T, Missed]:
    """Returns a reading with the totals that held for it. It reads again after a pause."""
    while True:
        before, value = missed(), read()
        if missed() == before:
            return value, before
