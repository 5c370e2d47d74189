"""A script's first run, which is not measured, and tells what kind of work it does."""

import re
import sys
from contextlib import nullcontext
from linecache import getlines
from typing import NamedTuple

from pytest_raytrain.measure.jobs import counting_drawn_rows
from pytest_raytrain.model.measurement import STEADY_JOB
from pytest_raytrain.process.clock import monotonic
from pytest_raytrain.process.statements import user_frames
from pytest_raytrain.ray_compat.data_writes import hearing_writes
from pytest_raytrain.ray_compat.running_writes import RunningWrites
from pytest_raytrain.scripts.script import Script

# A job that has written for so long, and so many blocks, has enough of both for a save's rounds.
_LONG_S, _MANY_BLOCKS = 30, 30
_TRAINS = re.compile(r"\bray\.train\b|\bfrom ray import .*\btrain\b|Trainer\(")


class Trial(NamedTuple):
    fits: bool
    is_long_job: bool
    writes: bool
    draws: bool


def try_out(script: Script, kind: str | None) -> Trial:
    """`kind` is what it is to be measured as, if that is known. Only a long job is ended early."""
    length = _Length(is_known_long=kind == STEADY_JOB)
    following = length.writes.following() if kind in (None, STEADY_JOB) else nullcontext()
    with hearing_writes() as writes, counting_drawn_rows() as drawn, following:
        fits = script.run(lambda _: None, connects=True)
    return Trial(fits, length.is_long, bool(writes), bool(drawn.in_whole_passes))


class _Length:
    def __init__(self, *, is_known_long: bool) -> None:
        self.writes = RunningWrites(self._written, self._has_earlier_work)
        self.is_long = False
        self._is_known_long, self._can_be_cut = is_known_long, True
        self._first_at, self._blocks = 0.0, 0

    def _has_earlier_work(self, _: str) -> None:
        self._can_be_cut = False

    def _written(self, _: int) -> None:
        if not self._blocks:
            self._first_at = monotonic()
            self._can_be_cut &= self._is_known_long or not _may_train_later()
        self._blocks += 1
        is_long = monotonic() - self._first_at >= _LONG_S and self._blocks >= _MANY_BLOCKS
        if self._can_be_cut and (is_long or self._is_known_long):
            self.is_long = True
            self.writes.end()


def _may_train_later() -> bool:
    """A script that prepares its data and then trains is measured by its fit."""
    files = {frame.f_code.co_filename for frame in user_frames(sys._getframe())}
    return any(_TRAINS.search(line) for file in files for line in getlines(file))
