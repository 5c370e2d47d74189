"""Under xdist, a measured test has the machine to itself."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def turn(folder: Path, *, alone: bool) -> Iterator[None]:
    """Other tests share the floor. The kernel frees the locks of a worker that dies."""
    with (folder / "door").open("a") as door, (folder / "floor").open("a") as floor:
        # Holding the door while we wait keeps a stream of other tests from starving us.
        fcntl.flock(door, fcntl.LOCK_EX)
        fcntl.flock(floor, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        fcntl.flock(door, fcntl.LOCK_UN)
        try:
            yield
        finally:
            fcntl.flock(floor, fcntl.LOCK_UN)  # Closing would not, if the test forked.
