"""Where one long iteration is cut into rounds, and which of them were not steady. Pure."""

import math
from collections.abc import Sequence

from pytest_raytrain.model.figures import rate
from pytest_raytrain.model.measurement import Round
from pytest_raytrain.model.rules import SAVE_ROUNDS

LEAST_ROUND_S = 1.0
# A round lasts this many of its longest waits, and so holds two blocks or more.
_WAITS = 1.5
# A cut in the wrong place moves a round's time by one wait at most. This part of it is no harm.
_NEGLIGIBLE = 0.01
# Early rounds that are this much faster than the rest may have drained a buffer.
_FASTER = 1.15


class Cutter:
    """Rows come a block at a time, so a round runs from the arrival of one block to another's."""

    def __init__(self, first_batch_s: float, making_s: float | None = None) -> None:
        """`making_s` is the start without its listing of files, where that is known."""
        # The longer that was, the more may have been buffered, and the later a worker may join.
        making_s = min(first_batch_s, making_s or first_batch_s)
        self._least_round_s = max(LEAST_ROUND_S, making_s / 2)
        self._least_s = max(LEAST_ROUND_S, making_s)
        self._began = self._first_batch_s = first_batch_s
        self._longest = self._longest_before = self._longest_ever = 0.0

    def cuts_before(self, arrived: float, waited: float) -> bool:
        """For each batch after the first. `arrived` counts from the start of the iteration."""
        self._longest = max(self._longest, waited)
        longest, lasted = max(self._longest, self._longest_before), arrived - self._began
        due = max(self._least_s, _WAITS * longest)
        # After a long wait the consumer has nothing in hand, as at the round's other end.
        suits = waited >= longest / 2 or longest <= _NEGLIGIBLE * lasted
        if lasted < (due if suits else 2 * due):
            return False
        # A long wait in the warm-up may be a late worker's start, which says nothing of blocks.
        self._longest_before = 0.0 if self._began == self._first_batch_s else self._longest
        self._longest_ever = max(self._longest_ever, self._longest)
        self._began, self._least_s, self._longest = arrived, self._least_round_s, 0.0
        return True

    def rows_needed(self, rows: int, seconds: float) -> float:
        """For a save, of a stream that ran out after so many."""
        # Rows that all came at once are one block, which took as long to make as the start.
        flowing_s = seconds - self._first_batch_s
        at_once = flowing_s < self._first_batch_s / 2
        block_s = seconds if at_once else max(self._longest, self._longest_ever)
        round_s = max(self._least_round_s, math.ceil(_WAITS) * block_s)
        # Four more, for the warm-up, the unfinished last round and a faster day.
        return (SAVE_ROUNDS + 4) * round_s * rows / max(seconds if at_once else flowing_s, 1e-6)


def draining(rounds: Sequence[Round], first_batch_s: float) -> int:
    """How many of the first rounds were fast only with rows that the start had buffered."""
    for count in range(len(rounds) - 2, 0, -1):
        early, rest = rounds[:count], rounds[count:]
        steady = rate(rest)
        surplus_s = sum(one.rows / steady - one.seconds for one in early)
        if (
            min(rate([one]) for one in early) > max(rate([one]) for one in rest)
            and rate(early) > _FASTER * steady
            and surplus_s <= first_batch_s
        ):
            return count
    return 0
