"""Each Python process under a confined script imports this as it starts.

The kernel cannot keep a process from writing to a server, so Ray's own writes are checked here.
"""

import contextlib
from pathlib import Path
from typing import Any

from pytest_raytrain.ray_compat.datasets.writes import before_writes, checkpoints_of, destination_of
from pytest_raytrain.ray_compat.run_storage import before_run_storage
from pytest_raytrain.sandbox.places import Writable, is_url

_writable = Writable.from_environment()


def check_checkpoints(dataset: Any) -> None:
    if place := checkpoints_of(dataset):
        _writable.check(place)


def _check_write(dataset: Any, datasink: Any) -> None:
    _writable.check(place := destination_of(datasink))
    check_checkpoints(dataset)
    # An attached cluster's workers would find a relative path in their own working directory.
    if _writable.has_free_workers and not is_url(place) and not Path(place).is_absolute():
        datasink.path = str(Path(place).absolute())


_patches = contextlib.ExitStack()
_patches.enter_context(before_writes(_check_write))
_patches.enter_context(before_run_storage(_writable.check))
