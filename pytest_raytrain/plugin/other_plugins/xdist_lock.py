"""Under xdist, a measured test has the machine to itself."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def machine_lock(folder: Path, *, alone: bool) -> Iterator[None]:
    """Tests that need not be alone share the lock. The kernel frees a dead worker's."""
    with (folder / "queue").open("a") as queue, (folder / "lock").open("a") as lock:
        # Holding the queue's lock while we wait keeps a stream of other tests from starving us.
        fcntl.flock(queue, fcntl.LOCK_EX)
        fcntl.flock(lock, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        fcntl.flock(queue, fcntl.LOCK_UN)
        try:
            yield
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)  # Closing would not free it if the test forked.
