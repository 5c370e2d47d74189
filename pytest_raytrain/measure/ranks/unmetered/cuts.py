"""The rounds of a training that does not say what a round is. Pure.

A pass is a round if it is short. The first pass cannot tell that yet, so it is cut into rounds of
2, 2, 4, 8… steps, until one is long enough to set the size of all that follow.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

from pytest_raytrain.measure.events import TRAIN, Pass
from pytest_raytrain.measure.ranks.meter import Meter, Timings
from pytest_raytrain.measure.ranks.rank_log import RankLog, merged

Agree = Callable[[Hashable, bool], bool]
"""Given a question and this rank's answer, it gives that of the rank that answered first."""

_ROUND_S = 1.0
_LONG_PASS_S = 10.0
_FIRST_STEPS = 2


class CuttingMeter(Meter):
    def __init__(
        self,
        clock: Callable[[], float],
        on_round: Callable[[int, bool], object],
        timings: Timings,
        agree: Agree,
    ) -> None:
        """`on_round` also hears whether passes are rounds. They are then counted anew."""
        super().__init__(clock, self._round_began, timings)
        self._announce, self._agree = on_round, agree
        self._train_passes, self._first_got, self._last_got = 0, 0.0, 0.0
        self._rounds, self._steps, self._steps_left, self._round_asked = 0, _FIRST_STEPS, 0, 0.0
        """These times leave out the passes of other phases."""
        self._warming: int | None = None
        """How many rounds make the warm-up, once that is known."""
        self._by_passes = False

    def pass_began(self, one: Pass) -> None:
        if one.phase == TRAIN:
            self._train_passes += 1
            is_short = self._last_got - self._first_got < _LONG_PASS_S
            if self._train_passes == 2 and self._agree("by passes", is_short):
                self._by_passes, self._warming = True, self._rounds
            one.round_steps = None if self._by_passes else self._steps
        super().pass_began(one)

    def batch_ready(self, one: Pass, batch: Any) -> None:
        if one.phase == TRAIN:
            self._last_got = one.got - self._other_s
            one.round_steps = None if self._by_passes else self._steps_with(one)
        super().batch_ready(one, batch)

    def finish(self) -> RankLog:
        return self._with_warm_up(super().finish(), self._by_passes, self._warming)

    def so_far(self) -> Callable[[], RankLog]:
        resolve, by_passes, warming = super().so_far(), self._by_passes, self._warming
        return lambda: self._with_warm_up(resolve(), by_passes, warming)

    def _with_warm_up(self, log: RankLog, by_passes: bool, warming: int | None) -> RankLog:
        log.passes = self._train_passes
        if by_passes:
            log.rounds[:warming] = [merged(log.rounds[:warming])]
        else:
            log.growing = warming or len(log.rounds)
        return log

    def _steps_with(self, one: Pass) -> int:
        """The size of the round that this batch is in."""
        if not self._rounds:
            self._first_got = self._last_got
        if not self._steps_left:
            asked = one.step_ended - self._other_s
            if self._warming is None and self._rounds > 1:
                if self._agree(self._rounds, asked - self._round_asked >= _ROUND_S):
                    self._warming = self._rounds
                else:
                    self._steps *= 2
            self._steps_left, self._round_asked = self._steps, asked
        self._steps_left -= 1
        return self._steps

    def _round_began(self, index: int) -> None:
        self._rounds = index + 1
        self._announce(
            0 if self._warming is None else self._rounds - self._warming, self._by_passes
        )


def with_whole_rounds(logs: Sequence[RankLog]) -> list[RankLog]:
    """Of all ranks: the growing rounds become the warm-up, and the last round takes in the rest.

    A training that had no round of the final size warms up in its first steps.
    """
    cut = [log for log in logs if log.growing]
    if not cut:
        return list(logs)
    if all(map(_works_after_its_only_pass, cut)):
        return [_as_one_round(log) if log.growing else log for log in logs]
    complete = min(
        sum(part.batches == part.wanted_steps for part in log.rounds[log.growing :]) for log in cut
    )
    warms_up = all(len(log.rounds) > 1 for log in cut)

    def whole(log: RankLog) -> RankLog:
        starts = [0, 1] if warms_up else [0]
        if complete:
            starts = [0, *range(log.growing, log.growing + complete)]
        ends = [*starts[1:], len(log.rounds)]
        spans = zip(starts, ends, strict=True)
        return replace(log, rounds=[merged(log.rounds[start:end]) for start, end in spans])

    return [whole(log) if log.growing else log for log in logs]


def _works_after_its_only_pass(log: RankLog) -> bool:
    """Then no part of the pass stands for the training, as with scikit-learn or LightGBM."""
    first, last = log.rounds[0], log.rounds[-1]
    return log.passes == 1 and log.returned - last.end > last.end - first.start


def _as_one_round(log: RankLog) -> RankLog:
    return replace(log, rounds=[merged(log.rounds)], growing=0)
