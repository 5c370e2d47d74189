"""Decides where work that never pauses is cut into rounds, each of at least `LEAST_ROUND_S`.

One consumer can cut at any batch, and `Cutter` chooses the one after a long wait. The ranks of a
fit must all cut at the same step, and asking each other at every step would slow them. So they cut
only by `round_steps`, and `RoundSteps` chooses that where the train function has not.
"""

import math
from collections.abc import Callable, Hashable

LEAST_ROUND_S = 1.0
# After its first batch, a pipeline settles for as long as it took to start, and at most this long.
# Ray Data needs only the shorter time or a block's, as its queues and actors show if it needs more.
_FILLING_S, _MOST_FILLING_S = 2.0, 10.0
# Workers that began together are ready within this part of their start.
_LATE_PART = 0.1
# A round lasts this many of its longest waits, and so holds two blocks or more.
_WAITS = 1.5
# A cut in the wrong place moves a round's time by one wait at most. This part of it is no harm.
_NEGLIGIBLE = 0.01
# A buffer that cannot be seen holds at most what the start made. After this many times the start,
# it adds a tenth to the rate at most.
_STARTS_TO_DRAIN, _LONGEST_DRAIN_S = 10, 60
# A training whose first pass takes longer than this is cut into rounds within its passes.
_LONG_PASS_S = 10.0

Agree = Callable[[Hashable, bool], bool]
"""Given a question and this rank's answer, it returns that of the rank that answered first."""


class Cutter:
    """Rows come a block at a time, so a round runs from the arrival of one block to another's."""

    def __init__(
        self, start_s: float, making_s: float | None, block_s: float, *, may_hide_a_buffer: bool
    ) -> None:
        """Ray Data tells `making_s`, which is `start_s` without listing files, and `block_s`."""
        filling_s = min(max(_FILLING_S, block_s) if making_s else math.inf, _MOST_FILLING_S)
        making_s = min(start_s, making_s or start_s)
        self._least_s = max(LEAST_ROUND_S, min(making_s, filling_s), _LATE_PART * making_s)
        if may_hide_a_buffer:
            self._least_s = max(self._least_s, min(_STARTS_TO_DRAIN * making_s, _LONGEST_DRAIN_S))
        self._began = self._start_s = self._last_long_wait_at = start_s
        self._longest = self._second_longest = self._longest_before = 0.0
        self._between_long_waits_s = 0.0

    def cuts_before(self, arrived: float, waited: float) -> bool:
        """Takes each batch but the first. `arrived` counts from the iteration's start."""
        self._second_longest = max(self._second_longest, min(self._longest, waited))
        self._longest = max(self._longest, waited)
        longest, lasted = max(self._longest, self._longest_before), arrived - self._began
        due, is_long = max(self._least_s, _WAITS * longest), waited >= longest / 2
        if is_long:
            self._between_long_waits_s = arrived - self._last_long_wait_at
            self._last_long_wait_at = arrived
        # After a long wait the consumer has nothing in hand, as at the round's other end.
        suits = is_long or longest <= _NEGLIGIBLE * lasted
        if lasted < (due if suits else 2 * max(due, self._between_long_waits_s)):
            return False
        # One long wait in the warm-up may be a late worker's start, which says nothing of blocks.
        was_warm_up = self._began == self._start_s
        self._longest_before = self._second_longest if was_warm_up else self._longest
        self._began, self._least_s = arrived, LEAST_ROUND_S
        self._longest = self._second_longest = 0.0
        return True

    def follow_blocks(self, block_s: float) -> None:
        """Sizes the next round by a block, since a nearly as slow consumer waits once for each."""
        self._least_s = max(LEAST_ROUND_S, block_s / 2)


class RoundSteps:
    """A short pass is a round, and then `round_steps` is None.

    The first pass cannot tell yet that it is short. So it is cut into rounds of 2, 2, 4, 8… steps,
    until one is long enough to set the size of all that follow.
    """

    def __init__(self, agree: Agree) -> None:
        self.passes, self.by_passes = 0, False
        self.warming: int | None = None
        """This many rounds make the warm-up, once that is known."""
        self._agree = agree
        self._rounds, self._steps, self._steps_left = 0, 2, 0
        self._first_got = self._last_got = self._round_asked = 0.0

    def for_a_new_pass(self) -> int | None:
        self.passes += 1
        is_short = self._last_got - self._first_got < _LONG_PASS_S
        if self.passes == 2 and self._agree("by passes", is_short):
            self.by_passes, self.warming = True, self._rounds
        return None if self.by_passes else self._steps

    def for_a_batch(self, asked: float, got: float) -> int | None:
        """Returns the size of this batch's round. The times leave out the other phases."""
        if self.by_passes:
            return None
        self._last_got = got
        if not self._rounds:
            self._first_got = got
        if not self._steps_left:
            if self.warming is None and self._rounds > 1:
                if self._agree(self._rounds, asked - self._round_asked >= LEAST_ROUND_S):
                    self.warming = self._rounds
                else:
                    self._steps *= 2
            self._rounds, self._steps_left, self._round_asked = self._rounds + 1, self._steps, asked
        self._steps_left -= 1
        return self._steps
