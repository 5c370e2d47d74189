"""Each local worker of a confined script imports this as it starts."""

import contextlib

from pytest_raytrain.sandbox.data_writes import refusing_other_writes
from pytest_raytrain.sandbox.places import Writable

_for_good = contextlib.ExitStack()
_for_good.enter_context(refusing_other_writes(Writable.from_environment()))
