"""The kernel cannot keep a process from writing to a server, so Ray Data's writes are checked."""

from contextlib import AbstractContextManager

from pytest_raytrain.ray_compat.datasets.writes import before_writes, destination_of
from pytest_raytrain.sandbox.places import Writable


def refusing_other_writes(writable: Writable) -> AbstractContextManager[None]:
    return before_writes(lambda datasink: writable.check(destination_of(datasink)))
