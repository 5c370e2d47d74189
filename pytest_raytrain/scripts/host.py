"""What pytest gives a script: its project, its cluster, and the places that it may write."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_raytrain.sandbox.project_copy import ProjectCopy

if TYPE_CHECKING:
    from pytest_raytrain.cluster.connection import ClusterConnection
    from pytest_raytrain.train.checkpoints import Place


@contextlib.contextmanager
def _only_renewing(copy: ProjectCopy) -> Iterator[None]:
    copy.renew()
    yield


@dataclass(frozen=True, kw_only=True)
class ScriptHost:
    root: Path
    """The rootdir."""
    env: Mapping[str, str]
    timeout_s: float
    give_up: Callable[[str], None]
    is_a_test: bool
    """Whether it is the user's own test, and not `raytrain run`."""
    connection: "ClusterConnection | None" = None
    """None where the script starts the cluster that it asks for."""
    checkpoints: "Callable[[], Place] | None" = None
    """None where its own folder will do."""
    writable: Sequence[str] = ()
    """The test's own folders and store."""
    earlier_kind: Callable[[], str | None] = lambda: None
    """The kind of the measurement that this one will be compared with, if there is one."""
    renewing: Callable[[ProjectCopy], AbstractContextManager[None]] = _only_renewing
    """Renews the copy for one run. What that run opens in it counts as the test's input."""
