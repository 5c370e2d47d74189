"""Asks a local cluster, through files in its folder, to lose and gain nodes."""

import contextlib
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.process.clock import monotonic

ADDRESS = "address"
"""The cluster writes this file once its nodes are up."""
REPLACING = "replacing"
"""While the folder has this file, a node that dies is replaced. Otherwise it ends the cluster."""
JOIN, RESTORE = "join-", "restore"
"""These files are requests, which are removed once they have been carried out."""
LOST, DRAINING = "lost-", "draining-"
"""A node's id follows. A lost node is not replaced, and a draining one takes no more work."""

_RESTORE_S = 120


@dataclass(frozen=True)
class NodeChanges:
    """Any process of the cluster may make these requests."""

    folder: Path

    @contextlib.contextmanager
    def allowed(self, is_running: Callable[[], bool]) -> Iterator[None]:
        """Lets nodes come and go. Afterwards the cluster has as many sound nodes as before."""
        (self.folder / REPLACING).touch()
        try:
            yield
        finally:
            request, end = self.folder / RESTORE, monotonic() + _RESTORE_S
            if is_running():
                request.touch()
            while request.exists() and is_running():
                if monotonic() > end:
                    raise RaytrainError(f"The cluster was not whole again in {_RESTORE_S} s.")
                time.sleep(0.05)
            (self.folder / REPLACING).unlink(missing_ok=True)

    def add(self) -> None:
        (self.folder / f"{JOIN}{uuid.uuid4().hex}").touch()

    def do_not_replace(self, node: str) -> None:
        (self.folder / f"{LOST}{node}").touch()

    def mark_draining(self, node: str) -> None:
        (self.folder / f"{DRAINING}{node}").touch()
