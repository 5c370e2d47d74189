"""A script's first run, which is not measured, and tells what kind of work it does."""

import re
import sys
from contextlib import nullcontext
from linecache import getlines
from typing import NamedTuple

from pytest_raytrain.measure.jobs import counting_drawn_rows
from pytest_raytrain.model.measurement import JOB, STEADY_JOB
from pytest_raytrain.process.clock import monotonic
from pytest_raytrain.process.stack_samples import is_library
from pytest_raytrain.process.statements import user_frames
from pytest_raytrain.ray_compat.data_writes import hearing_writes
from pytest_raytrain.ray_compat.running_writes import RunningWrites, Write
from pytest_raytrain.scripts.script import Script

# A job that has written for so long, and so many blocks, has enough of both for a save's rounds.
_LONG_S, _MANY_BLOCKS = 30, 30
_TRAINS = re.compile(r"\bray\.train\b|\bfrom ray import .*\btrain\b|Trainer\(")


class Trial(NamedTuple):
    fits: bool
    is_long_job: bool
    writes: bool
    draws: bool


def try_out(script: Script, steady: bool | None) -> Trial:
    """Only a long job is ended early. `steady` is the test's own choice, if it has made one."""
    # A job near the limit would otherwise be long in one run and short in the next.
    kind = script.host.earlier_kind() if steady is None else STEADY_JOB if steady else JOB
    length = _Length(is_known_long=kind == STEADY_JOB, is_asked=bool(steady))
    following = length.writes.following() if kind in (None, STEADY_JOB) else nullcontext()
    with hearing_writes() as writes, counting_drawn_rows() as drawn, following:
        fits = script.run(lambda _: None, connects=True)
    return Trial(fits, length.is_long, bool(writes), bool(drawn.in_whole_passes))


class _Length:
    def __init__(self, *, is_known_long: bool, is_asked: bool) -> None:
        self.writes = RunningWrites(self._written, self._write_begins)
        self.is_long = False
        self._is_known_long, self._is_asked, self._can_be_cut = is_known_long, is_asked, True
        self._first_at, self._blocks = 0.0, 0
        self._earlier_modules = set(sys.modules)

    def _write_begins(self, write: Write) -> None:
        # Nothing could put back the data that half a write has replaced.
        is_harmful = write.replaces_remote_data or self._may_train_later()
        if write.earlier_work or (is_harmful and not self._is_asked):
            self._can_be_cut = False

    def _written(self, _: int) -> None:
        self._first_at, self._blocks = self._first_at or monotonic(), self._blocks + 1
        is_long = monotonic() - self._first_at >= _LONG_S and self._blocks >= _MANY_BLOCKS
        if self._can_be_cut and (is_long or self._is_known_long):
            self.is_long = True
            self.writes.end()

    def _may_train_later(self) -> bool:
        """A script that prepares its data and then trains is measured by its fit."""
        imported = [sys.modules.get(name) for name in sys.modules.keys() - self._earlier_modules]
        files = {getattr(module, "__dict__", {}).get("__file__") for module in imported}
        files |= {frame.f_code.co_filename for frame in user_frames(sys._getframe())}
        own = [file for file in files if isinstance(file, str) and not is_library(file)]
        return any(_TRAINS.search(line) for file in own for line in getlines(file))
