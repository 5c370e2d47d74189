"""What pytest gives a script: its project, its cluster, and the places that it may write."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_raytrain.sandbox.project_copy import ProjectCopy

if TYPE_CHECKING:
    from pytest_raytrain.cluster.connection import ClusterConnection
    from pytest_raytrain.train.checkpoints import Place


@dataclass(frozen=True, kw_only=True)
class ScriptHost:
    root: Path
    """This is pytest's rootdir."""
    env: Mapping[str, str]
    timeout_s: float
    give_up: Callable[[str], None]
    is_a_test: bool
    """This is true in the user's own test, and false under `raytrain run`."""
    connection: "ClusterConnection | None"
    """This is None where the script starts the cluster that it asks for."""
    checkpoints: "Callable[[], Place] | None"
    """This is None where the script's own folder will do for checkpoints."""
    writable: Sequence[str]
    """These are the test's own folders and store."""
    earlier_kind: Callable[[], str | None]
    """This returns the kind of the measurement that the new one will be compared with, if any."""
    renewing: Callable[[ProjectCopy], AbstractContextManager[None]]
    """This renews the copy for one run. What the run opens in it counts as the test's input."""
